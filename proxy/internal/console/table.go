package console

import (
	"strconv"
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/walproxy/walproxy/internal/pgserver"
	"github.com/walproxy/walproxy/internal/status"
)

// table is a command's result. It may have no columns.
type table struct {
	columns []pgserver.Column
	rows    [][]any
}

// A record lists a row's cells. Its table takes the columns from it.
type record []struct {
	column string
	value  any
}

func (r record) columns() (columns []pgserver.Column) {
	for _, cell := range r {
		oid, _ := toSQL(cell.value)
		columns = append(columns, pgserver.Column{Name: cell.column, OID: oid})
	}
	return columns
}

func (r record) row() (row []any) {
	for _, cell := range r {
		_, text := toSQL(cell.value)
		row = append(row, text)
	}
	return row
}

func oneRow(r record) table { return table{columns: r.columns(), rows: [][]any{r.row()}} }

// tabulate makes a row of each item. A column's type is that of its value for the zero item.
func tabulate[Item any](items []Item, describe func(Item) record) table {
	var zero Item
	result := table{columns: describe(zero).columns()}
	for _, item := range items {
		result.rows = append(result.rows, describe(item).row())
	}
	return result
}

// nullable is a cell that has its value's type even when it is NULL.
type nullable struct {
	value any
	null  bool
}

// transactionID is NULL when zero, as positions and times are.
type transactionID uint64

// toSQL returns a cell's PostgreSQL type, and its text or nil.
func toSQL(value any) (oid uint32, text any) {
	switch v := value.(type) {
	case bool:
		return pgtype.BoolOID, strconv.FormatBool(v)[:1]
	case int, uint32, uint64:
		return pgtype.Int8OID, v
	case float64:
		return pgtype.Float8OID, strconv.FormatFloat(v, 'f', 6, 64)
	case time.Time:
		return pgtype.TimestamptzOID, nullIf(v.IsZero(), v.UTC().Format("2006-01-02 15:04:05-07"))
	case status.LSN:
		return lsnOID, nullIf(v == 0, v)
	case transactionID:
		return pgtype.XID8OID, nullIf(v == 0, v)
	case nullable:
		oid, text := toSQL(v.value)
		return oid, nullIf(v.null, text)
	}
	return pgtype.TextOID, value
}

// lsnOID is pg_lsn, which pgtype lacks.
const lsnOID = 3220

func nullIf(null bool, text any) any {
	if null {
		return nil
	}
	return text
}
