package testbed

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

const fastShutdown, immediateShutdown = syscall.SIGINT, syscall.SIGQUIT

// Postgres is a PostgreSQL server. Changes to Settings apply from its next
// start or Reload.
type Postgres struct {
	*Process
	Port
	DataDir  string
	Settings Settings
}

func (b *Bed) newPostgres(name string, role Settings, opts []Option) *Postgres {
	b.Helper()
	s := &Postgres{Port: b.ReservePort()}
	defaults := Settings{
		"cluster_name":            name,
		"listen_addresses":        "127.0.0.1",
		"port":                    int(s.Port),
		"unix_socket_directories": b.Dir,
		"max_wal_senders":         40,
		"max_replication_slots":   20,
		"shared_buffers":          "16MB",
		// Kept in the data directory, so that kill -9 leaks nothing.
		"dynamic_shared_memory_type": "mmap",
		// Tests reason about WAL, and want none that they did not cause.
		"autovacuum":                   "off",
		"wal_retrieve_retry_interval":  "100ms",
		"wal_receiver_status_interval": "1s",
	}
	if gather(nil, opts).disk != nil {
		// Crash recovery would otherwise pay the disk's delay for each of a thousand files.
		defaults["recovery_init_sync_method"] = "syncfs"
	}
	maps.Copy(defaults, role)
	o := gather(defaults, opts)
	s.DataDir = b.dataDir(name, o)
	s.Settings = o.settings
	if o.disk != nil {
		o.disk.sync() // neither cp nor our pg_basebackup flushes
	}
	s.Process = b.newProcess(name, o, filepath.Join(o.installation, "postgres"), "-D", s.DataDir)
	s.stopSignal, s.quitSignal = fastShutdown, immediateShutdown
	s.configure = s.writeSettings
	s.ready = func() error {
		_, err := s.TrySQL("select")
		return err
	}
	s.startUnless(o.stopped)
	return s
}

// writeSettings replaces postgresql.conf, and with it whatever a standby
// inherited. postgresql.auto.conf is left to ALTER SYSTEM.
func (s *Postgres) writeSettings() {
	s.bed.Helper()
	var conf strings.Builder
	for _, name := range slices.Sorted(maps.Keys(s.Settings)) {
		if value := s.Settings[name]; value != nil {
			fmt.Fprintf(&conf, "%s = '%s'\n", name, strings.ReplaceAll(fmt.Sprint(value), "'", "''"))
		}
	}
	s.bed.WriteFile(filepath.Join(s.DataDir, "postgresql.conf"), conf.String())
}

// Reload applies Settings, and waits until new sessions see them.
func (s *Postgres) Reload() {
	s.bed.Helper()
	const loadTime = "select extract(epoch from pg_conf_load_time())"
	before := s.SQL(loadTime)
	s.writeSettings()
	s.Signal(syscall.SIGHUP)
	s.bed.Until(s.Name+" to reload", func() bool { return s.SQL(loadTime) != before })
}

// Set changes one setting of a running server.
func (s *Postgres) Set(name string, value any) {
	s.bed.Helper()
	s.Settings[name] = value
	s.Reload()
}

// WALDir returns the path of pg_wal.
func (s *Postgres) WALDir() string { return filepath.Join(s.DataDir, "pg_wal") }

// Promote makes a standby a primary.
func (s *Postgres) Promote() {
	s.bed.Helper()
	s.SQL("select pg_promote(wait => false)")
	s.WaitFor("select not pg_is_in_recovery()")
}

// MakeSynchronous makes commits wait for the standby with this application_name.
func (s *Postgres) MakeSynchronous(name string) {
	s.bed.Helper()
	s.Set("synchronous_standby_names", `"`+name+`"`)
	s.WaitFor(fmt.Sprintf(`select count(*) = 1 from pg_stat_replication
		where application_name = '%s' and state = 'streaming' and sync_state = 'sync'`, name))
	// Backends learn that they must wait from the checkpointer, which reloads in its own time.
	s.SQL("checkpoint")
}
