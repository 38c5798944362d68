package proxy

import (
	"strconv"
	"time"

	"github.com/walproxy/walproxy/internal/pgserver"
	"github.com/walproxy/walproxy/internal/status"
)

// A record lists a row's cells. Its table takes the columns from it.
type record []struct {
	column string
	value  any
}

// tabulate makes a row of each item. A column's type is that of its value for the zero item.
func tabulate[Item any](items []Item, describe func(Item) record) table {
	var result table
	var zero Item
	for _, cell := range describe(zero) {
		oid, _ := toSQL(cell.value)
		result.columns = append(result.columns, pgserver.Column{Name: cell.column, OID: oid})
	}
	for _, item := range items {
		var row []any
		for _, cell := range describe(item) {
			_, value := toSQL(cell.value)
			row = append(row, value)
		}
		result.rows = append(result.rows, row)
	}
	return result
}

// Cells that may be NULL, besides positions and times.
type (
	transactionID uint64
	lagBytes      struct{ *status.Lag }
	lagSeconds    struct{ *status.Lag }
)

// toSQL returns a cell's PostgreSQL type, and its text or nil.
func toSQL(value any) (oid uint32, text any) {
	const boolOID, int8OID, textOID, float8OID, timestamptzOID, lsnOID, xid8OID = 16, 20, 25, 701, 1184, 3220, 5069
	unless := func(null bool, text any) any {
		if null {
			return nil
		}
		return text
	}
	switch v := value.(type) {
	case bool:
		return boolOID, strconv.FormatBool(v)[:1]
	case int, uint32, uint64:
		return int8OID, v
	case float64:
		return float8OID, strconv.FormatFloat(v, 'f', 6, 64)
	case time.Time:
		return timestamptzOID, unless(v.IsZero(), v.UTC().Format("2006-01-02 15:04:05-07"))
	case status.LSN:
		return lsnOID, unless(v == 0, v)
	case transactionID:
		return xid8OID, unless(v == 0, v)
	case lagBytes:
		if v.Lag == nil {
			return int8OID, nil
		}
		return toSQL(v.Bytes)
	case lagSeconds:
		if v.Lag == nil {
			return float8OID, nil
		}
		return toSQL(v.Seconds)
	}
	return textOID, value
}
