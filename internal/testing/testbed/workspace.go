package testbed

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/user"
	"strconv"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// roomy is the free space that the heaviest tests need between them.
const roomy = 6 << 30

var keepFiles = os.Getenv("TESTBED_KEEP") != ""

// A workspace holds every Bed of this process, and what they share.
type workspace struct {
	dir     string
	owner   *syscall.Credential // nil unless we are root
	janitor io.Writer
}

var sharedWorkspace = sync.OnceValues(func() (*workspace, error) {
	owner, err := serverAccount()
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp(scratchParent(), "walproxy-")
	if err != nil {
		return nil, err
	}
	w := &workspace{dir: dir, owner: owner}
	if err := errors.Join(w.handOver(dir), w.startJanitor()); err != nil {
		return nil, err
	}
	if keepFiles {
		w.keep()
	}
	return w, nil
})

// scratchParent prefers memory, where a flush costs only the delay we give it.
func scratchParent() string {
	var fs unix.Statfs_t
	if unix.Statfs("/dev/shm", &fs) == nil && fs.Bavail*uint64(fs.Bsize) >= roomy &&
		fs.Flags&unix.ST_NOEXEC == 0 && unix.Access("/dev/shm", unix.W_OK) == nil {
		return "/dev/shm"
	}
	return os.TempDir()
}

// serverAccount finds a user for PostgreSQL, which refuses to run as root.
func serverAccount() (*syscall.Credential, error) {
	if os.Geteuid() != 0 {
		return nil, nil
	}
	account, err := user.Lookup("postgres")
	if err != nil {
		account, err = user.Lookup("nobody")
	}
	if err != nil {
		return nil, fmt.Errorf("no user to run servers as: %w", err)
	}
	uid, uidErr := strconv.ParseUint(account.Uid, 10, 32)
	gid, gidErr := strconv.ParseUint(account.Gid, 10, 32)
	return &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}, errors.Join(uidErr, gidErr)
}

// The janitor's input ends when this process does, however that happens. It
// tries again while dying servers still write.
const janitorScript = `read -r keep && exit
for attempt in 1 2 3 4 5; do
	for disk in "$1"/*/*` + diskSuffix + `; do umount -l "$disk"; done
	rm -rf "$1" && exit
	sleep 1
done`

func (w *workspace) startJanitor() (err error) {
	janitor := exec.Command("sh", "-c", janitorScript, "janitor", w.dir)
	janitor.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	w.janitor, err = janitor.StdinPipe()
	if err != nil {
		return err
	}
	return janitor.Start()
}

func (w *workspace) keep() { fmt.Fprintln(w.janitor, "keep") }

func (w *workspace) mkdir(path string) error {
	if err := os.MkdirAll(path, 0o700); err != nil {
		return err
	}
	return w.handOver(path)
}

// handOver gives a file to the user that servers run as.
func (w *workspace) handOver(path string) error {
	if w.owner == nil {
		return nil
	}
	return os.Chown(path, int(w.owner.Uid), int(w.owner.Gid))
}
