package testbed

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
)

// Primary starts a new cluster with the role User and the table that Insert fills.
func (b *Bed) Primary(name string, opts ...Option) *Postgres {
	b.Helper()
	o := gather(nil, opts)
	if o.data == "" {
		b.CopyDir(b.template(o), b.dataDir(name, o))
	}
	return b.newPostgres(name, nil, opts)
}

// Standby starts a standby of upstream, with name as its application_name. It
// is cloned through upstream too, unless Data is given.
func (b *Bed) Standby(name string, upstream Endpoint, opts ...Option) *Postgres {
	b.Helper()
	o := gather(nil, opts)
	if o.data == "" {
		b.BaseBackup(name, upstream, opts...)
	}
	b.WriteFile(filepath.Join(b.dataDir(name, o), "standby.signal"), "")
	return b.newPostgres(name, Settings{"primary_conninfo": Conninfo(upstream)}, opts)
}

// BaseBackup runs pg_basebackup, and returns the directory that it filled.
func (b *Bed) BaseBackup(name string, from Endpoint, opts ...Option) string {
	b.Helper()
	o := gather(nil, opts)
	dir := b.dataDir(name, o)
	args := []string{"--dbname", Conninfo(from), "--pgdata", dir, "--checkpoint=fast", "--no-sync"}
	b.Run("pg_basebackup", append(args, o.args...)...)
	return dir
}

// CopyDir copies a directory, with its owner and modes, to a new path.
func (b *Bed) CopyDir(from, to string) {
	b.Helper()
	_, err := output(exec.Command("cp", "-a", from, to))
	b.Must(err)
}

// template runs initdb once for each kind of cluster; a copy is ten times cheaper.
func (b *Bed) template(o options) string {
	b.Helper()
	initdb := b.locate(filepath.Join(o.installation, "initdb"))
	postgres := b.locate(filepath.Join(o.installation, "postgres"))
	dir, err := once(fmt.Sprint("template ", o.installation, o.cluster, o.initdb), func() (string, error) {
		dir, err := os.MkdirTemp(b.space.dir, "template-")
		if err != nil {
			return "", err
		}
		if err := b.space.handOver(dir); err != nil {
			return "", err
		}
		args := []string{
			"--pgdata", dir,
			"--username=postgres",
			"--auth-local=trust",
			"--auth-host=scram-sha-256",
			"--encoding=UTF8",
			"--no-sync",
		}
		if _, err := b.runWithInput("", initdb, append(args, o.initdb...)...); err != nil {
			return "", err
		}
		setup := fmt.Sprintf("create role %s login replication password '%s'; create table t (v text)\n",
			User, Password)
		_, err = b.runWithInput(setup, postgres, "--single", "-F", "-D", dir, "-c", "exit_on_error=on", "postgres")
		return dir, err
	})
	b.Must(err)
	return dir
}

// A Receiver is a pg_receivewal process.
type Receiver struct {
	*Process
	Dir string
}

// ReceiveWAL starts pg_receivewal, with name as its application_name.
func (b *Bed) ReceiveWAL(name string, from Endpoint, opts ...Option) *Receiver {
	b.Helper()
	o := gather(nil, opts)
	r := &Receiver{Dir: b.dataDir(name, o)}
	b.Must(b.space.mkdir(r.Dir))
	argv := []string{
		"pg_receivewal",
		"--dbname", Conninfo(from, "application_name="+name),
		"--directory", r.Dir,
		"--status-interval=1",
		"--verbose",
	}
	r.Process = b.newProcess(name, o, append(argv, o.args...)...)
	r.stopSignal = syscall.SIGINT // before 16 it does not catch SIGTERM
	r.startUnless(o.stopped)
	return r
}
