package pgclient

import (
	"context"
	"sync"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/walproxy/walproxy/internal/connstring"
)

// lookUpWanted narrows a name with several addresses to the first that a target asks for, where
// libpq would end up. If none is, it leaves them all, and the caller judges the one that answers.
//
// pgconn's own ValidateConnect will not do: with sslmode=prefer it goes on to try a refused host without TLS.
func lookUpWanted(config *pgconn.Config, host connstring.Host, target connstring.Target) pgconn.LookupFunc {
	if target == "" || target == "any" {
		return config.LookupFunc
	}
	probe := config.Copy()
	probe.RuntimeParams["application_name"] = ProbeName
	var once sync.Once // pgconn looks a name up for its attempt with TLS, and again for the one without
	var wanted string
	return func(ctx context.Context, name string) ([]string, error) {
		addresses, err := probe.LookupFunc(ctx, name)
		if len(addresses) > 1 {
			once.Do(func() { wanted = firstWanted(ctx, probe, host, target, addresses) })
		}
		if wanted != "" {
			return []string{wanted}, nil
		}
		return addresses, err
	}
}

// firstWanted logs in at each address in turn. It returns "" if none will do.
func firstWanted(
	ctx context.Context, probe *pgconn.Config, host connstring.Host, target connstring.Target, addresses []string,
) string {
	for _, address := range addresses {
		config := probe.Copy()
		config.LookupFunc = func(context.Context, string) ([]string, error) { return []string{address}, nil }
		conn, err := connect(ctx, host, config)
		if err != nil {
			continue
		}
		isWanted := conn.Meets(target) == nil && target.Prefers(conn.InRecovery())
		conn.Close()
		if isWanted {
			return address
		}
	}
	return ""
}
