package testbed

import "maps"

// Settings are postgresql.conf's parameters, or walproxy's config keys with
// dots for nesting, as in "buffer.memory". A nil value leaves the key out.
type Settings map[string]any

// An Option adjusts a process. One that does not apply to it is ignored.
type Option func(*options)

type options struct {
	installation string
	settings     Settings
	args         []string
	disk         *Disk
	data         string
	initdb       []string
	cluster      string
	binary       string
	withoutRace  bool
	stopped      bool
}

func gather(defaults Settings, list []Option) options {
	o := options{settings: Settings{}}
	maps.Copy(o.settings, defaults)
	for _, option := range list {
		option(&o)
	}
	return o
}

// Set overrides one of the Settings.
func Set(key string, value any) Option { return func(o *options) { o.settings[key] = value } }

// SetAll overrides several Settings.
func SetAll(settings Settings) Option { return func(o *options) { maps.Copy(o.settings, settings) } }

// Args adds to the command line of pg_basebackup or pg_receivewal.
func Args(args ...string) Option { return func(o *options) { o.args = append(o.args, args...) } }

// On puts a process and its data on a Disk.
func On(disk *Disk) Option { return func(o *options) { o.disk = disk } }

// Data starts a server or a proxy in an existing data directory.
func Data(dir string) Option { return func(o *options) { o.data = dir } }

// Initdb creates a primary with these options for initdb.
func Initdb(args ...string) Option { return func(o *options) { o.initdb = args } }

// Installation has a server use the PostgreSQL in a bin directory, in place of the one under test.
func Installation(bin string) Option { return func(o *options) { o.installation = bin } }

// OtherCluster gives a primary a different system id. Without it, primaries
// with equal Initdb options are copies of one cluster.
func OtherCluster() Option { return func(o *options) { o.cluster = "other" } }

// WithoutRace runs a walproxy whose memory and CPU are worth measuring.
func WithoutRace() Option { return func(o *options) { o.withoutRace = true } }

// Binary runs a given walproxy, such as ReleasedWalproxy, in place of the one under test.
func Binary(path string) Option { return func(o *options) { o.binary = path } }

// Stopped prepares a process and leaves starting it to the caller.
func Stopped() Option { return func(o *options) { o.stopped = true } }

// dataDir says where a process's files are, or are to go.
func (b *Bed) dataDir(name string, o options) string {
	switch {
	case o.data != "":
		return o.data
	case o.disk != nil:
		return o.disk.Path(name)
	}
	return b.Path(name)
}
