package views

import (
	"slices"
	"strings"
)

const (
	slotsView   = "pg_replication_slots"
	clientsView = "pg_stat_replication"
	catalog     = "pg_catalog"

	// maxUses bounds a query's growth, since each use carries all of the proxy's rows.
	maxUses = 16
)

// use is a place where a query names a view.
type use struct {
	start, end int
	view       string
	form       form
}

type form uint8

const (
	bare      form = iota // FROM view
	aliased               // FROM view AS name
	table                 // TABLE view
	qualifier             // pg_catalog.view, in pg_catalog.view.column
)

// replace puts a subquery in each view's place, under the name that the view had.
func replace(sql string, uses []use, subquery func(view string) string) string {
	var merged strings.Builder
	copied := 0
	for _, u := range uses {
		merged.WriteString(sql[copied:u.start])
		copied = u.end
		switch u.form {
		case bare:
			merged.WriteString(subquery(u.view) + " AS " + u.view + " ")
		case aliased:
			merged.WriteString(subquery(u.view))
		case table:
			merged.WriteString("SELECT * FROM " + subquery(u.view) + " AS " + u.view + " ")
		case qualifier:
			merged.WriteString(" " + u.view)
		}
	}
	return merged.String() + sql[copied:]
}

// findUses returns the places to replace, in order. The session can change its encoding
// and standard_conforming_strings unseen, so there are none if they depend on either.
func findUses(sql string) []use {
	lower := strings.ToLower(sql)
	if (!strings.Contains(lower, slotsView) && !strings.Contains(lower, clientsView)) || dependsOnEncoding(sql) {
		return nil
	}
	var readings [][]use
	for _, backslashes := range []bool{false, true} {
		if tokens, ok := tokenize(sql, backslashes); ok {
			readings = append(readings, usesIn(tokens))
		}
	}
	readings = slices.CompactFunc(readings, slices.Equal)
	if len(readings) != 1 {
		return nil
	}
	return readings[0]
}

// usesIn looks at the statements that only select.
func usesIn(all statement) (uses []use) {
	for len(all) > 0 {
		end := slices.IndexFunc(all, func(t token) bool { return t.keyword() == ";" })
		if end < 0 {
			end = len(all)
		}
		switch all.keyword(0) {
		case "select", "with", "table", "values", "(":
			uses = append(uses, all[:end].uses()...)
		case "create": // what follows may be the body of a function or a rule, which would keep the rows
			end = len(all)
		}
		all = all[min(end+1, len(all)):]
	}
	subqueries := 0
	for _, u := range uses {
		if u.form != qualifier {
			subqueries++
		}
	}
	if subqueries == 0 || subqueries > maxUses {
		return nil
	}
	return uses
}

// clause is the part of a SELECT that a token is in. Each pair of brackets has its own.
type clause uint8

const (
	opening clause = iota // nothing has come yet
	withList
	selectList
	fromList
	elsewhere
)

var (
	// afterFromList are the keywords that end a list of tables.
	afterFromList = strings.Fields("where group having window order limit offset fetch for union intersect except")
	// withinFromList are the others that may follow a table, and so are no alias.
	withinFromList = strings.Fields("join inner left right full cross natural on using tablesample returning")
)

type statement []token

// keyword is empty beyond either end, and for a word that only names a column, as in t.order or AS order.
func (s statement) keyword(i int) string {
	if i < 0 || i >= len(s) {
		return ""
	}
	if i > 0 && s[i].kind == word && (s[i-1].keyword() == "." || s[i-1].keyword() == "as") {
		return ""
	}
	return s[i].keyword()
}

// uses follows just enough of the grammar to know where a table's name can stand.
func (s statement) uses() (uses []use) {
	current := opening
	var outer []clause
	expectsTable := false
	for i := range s {
		if view, last := s.viewAt(i); view != "" {
			found := use{start: s[i].start, end: s[last].end, view: view}
			switch {
			case current == withList: // the query has a table of its own by that name
				return nil
			case s.keyword(last+1) == "(": // a function
			case s.keyword(last+1) == ".":
				if last > i {
					found.form = qualifier
					uses = append(uses, found)
				}
			case s.keyword(i-1) == "table" && current != selectList: // not SELECT INTO TABLE
				found.start, found.form = s[i-1].start, table
				uses = append(uses, found)
			case expectsTable:
				if s.keyword(i-1) == "only" { // which means nothing for a view, and cannot precede a subquery
					found.start = s[i-1].start
				}
				if s.isAlias(last + 1) {
					found.form = aliased
				}
				uses = append(uses, found)
			}
		}

		expected := expectsTable
		expectsTable = false
		switch keyword := s.keyword(i); {
		case keyword == "(" || keyword == "[":
			outer = append(outer, current)
			current = opening
			if expected && s.keyword(i+1) != "with" { // a join in brackets, unless SELECT comes next
				current, expectsTable = fromList, true
			}
		case (keyword == ")" || keyword == "]") && len(outer) > 0:
			current, outer = outer[len(outer)-1], outer[:len(outer)-1]
		case keyword == "only":
			expectsTable = expected
		case keyword == "with" && current == opening:
			current = withList
		case keyword == "select":
			current = selectList
		case keyword == "from" && current == selectList && s.keyword(i-1) != "distinct":
			current, expectsTable = fromList, true
		case (keyword == "," || keyword == "join") && current == fromList:
			expectsTable = true
		case keyword == "group" && s.keyword(i-1) == "within": // part of an aggregate
		case current == opening, slices.Contains(afterFromList, keyword):
			current = elsewhere
		}
	}
	return uses
}

// viewAt returns the view whose name starts at token i, if any, and that name's last token.
func (s statement) viewAt(i int) (view string, last int) {
	if s.keyword(i-1) == "." {
		return "", i
	}
	if s[i].text == catalog && s.keyword(i+1) == "." && i+2 < len(s) {
		i += 2
	}
	if name := s[i].text; name == slotsView || name == clientsView {
		return name, i
	}
	return "", i
}

func (s statement) isAlias(i int) bool {
	if i >= len(s) || (s[i].kind != word && s[i].kind != quoted) {
		return false
	}
	return !slices.Contains(afterFromList, s.keyword(i)) && !slices.Contains(withinFromList, s.keyword(i))
}
