package quorum

import "slices"

// Role is a standby's sync_state and sync_priority, as in pg_stat_replication.
type Role struct {
	State    string
	Priority int
}

// Roles returns each standby's part in the rule. One that reports no flush position has none.
func (r *Rule) Roles(standbys []Standby) []Role {
	roles := make([]Role, len(standbys))
	var inLine []*Role
	for i, s := range standbys {
		switch {
		case !r.Names(s.Name) || s.Flush == 0:
			roles[i] = Role{State: "async"}
		case r.anyOf:
			roles[i] = Role{State: "quorum", Priority: 1}
		default:
			roles[i] = Role{State: "potential", Priority: r.priority(s.Name) + 1}
			inLine = append(inLine, &roles[i])
		}
	}
	slices.SortStableFunc(inLine, func(a, b *Role) int { return a.Priority - b.Priority })
	for _, role := range inLine[:min(len(inLine), r.Need())] {
		role.State = "sync"
	}
	return roles
}
