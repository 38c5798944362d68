package session

import (
	"github.com/jackc/pgerrcode"

	"github.com/walproxy/walproxy/internal/config"
	"github.com/walproxy/walproxy/internal/pgserver"
)

// keepsPassThrough is the right to go on with a pass-through session, for a user as it was at the login.
func keepsPassThrough(atLogin config.User) pgserver.Right {
	return func(now config.User) error {
		var lost string
		switch {
		case atLogin.Passthrough && !now.Passthrough:
			lost = "passthrough"
		case atLogin.MergeViews && !now.MergeViews:
			lost = "merge_views"
		default:
			return nil
		}
		return pgserver.Errorf(pgerrcode.InsufficientPrivilege, "user %q no longer has %s: true", now.Name, lost)
	}
}
