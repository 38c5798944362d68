package testbed

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
)

var results sync.Map

// once runs produce the first time that this process asks for key.
func once(key string, produce func() (string, error)) (string, error) {
	result, _ := results.LoadOrStore(key, sync.OnceValues(produce))
	return result.(func() (string, error))()
}

// output runs cmd as the caller, not as the servers' user.
func output(cmd *exec.Cmd) (string, error) {
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s", cmd, err, &stderr)
	}
	return strings.TrimSpace(string(stdout)), nil
}

// ModuleRoot returns the top of walproxy's source tree.
func (b *Bed) ModuleRoot() string {
	b.Helper()
	goMod, err := once("go.mod", func() (string, error) { return output(exec.Command("go", "env", "GOMOD")) })
	b.Must(err)
	return filepath.Dir(goMod)
}

// Tool returns the directory that holds the programs of a tool known to
// scripts/tool, which installs it if it is missing.
func (b *Bed) Tool(name string) string {
	b.Helper()
	script := filepath.Join(b.ModuleRoot(), "scripts", "tool")
	_ = os.Getenv("PGBIN") // tells go test's cache that the result depends on it
	dir, err := once("tool "+name, func() (string, error) { return output(exec.Command(script, name)) })
	b.Must(err)
	return dir
}

// Version returns the major version of PostgreSQL under test.
func (b *Bed) Version() int {
	b.Helper()
	postgres := b.locate("postgres")
	banner, err := once("version", func() (string, error) { return output(exec.Command(postgres, "--version")) })
	b.Must(err)
	var major int
	_, err = fmt.Sscanf(banner, "postgres (PostgreSQL) %d", &major)
	b.Must(err)
	return major
}

// locate takes a bare name to be one of PostgreSQL's programs.
func (b *Bed) locate(program string) string {
	b.Helper()
	if filepath.IsAbs(program) {
		return program
	}
	return filepath.Join(b.Tool("postgresql"), program)
}

// Walproxy returns the path of the binary under test. It has the race detector
// if the caller does.
func (b *Bed) Walproxy() string {
	b.Helper()
	info, ok := debug.ReadBuildInfo()
	return b.walproxy(ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}))
}

func (b *Bed) walproxy(race bool) string {
	b.Helper()
	given := os.Getenv("WALPROXY")
	if given == "" {
		return b.build("./cmd/walproxy", race)
	}
	// Copied, because the servers' user may be unable to reach it.
	binary := filepath.Join(b.space.dir, "walproxy")
	_, err := once(binary, func() (string, error) { return output(exec.Command("install", given, binary)) })
	b.Must(err)
	return binary
}

// ReleasedWalproxy returns the path of the latest release's binary, which it builds from git's history.
func (b *Bed) ReleasedWalproxy() string {
	b.Helper()
	script := filepath.Join(b.ModuleRoot(), "scripts", "release-source")
	source := filepath.Join(b.space.dir, "release")
	binary := filepath.Join(b.space.dir, "walproxy-released")
	_, err := once(binary, func() (string, error) {
		if _, err := output(exec.Command(script, source)); err != nil {
			return "", err
		}
		return "", goBuild(source, "./cmd/walproxy", binary, false)
	})
	b.Must(err)
	return binary
}

func (b *Bed) faults() string {
	b.Helper()
	return b.build("./internal/testing/testbed/cmd/faults", false)
}

func (b *Bed) build(pkg string, race bool) string {
	b.Helper()
	root := b.ModuleRoot()
	binary := filepath.Join(b.space.dir, filepath.Base(pkg))
	if race {
		binary += "-race"
	}
	_, err := once(binary, func() (string, error) {
		if err := goBuild(root, pkg, binary, race); err != nil {
			return "", err
		}
		return "", dependOnSources(root)
	})
	b.Must(err)
	return binary
}

func goBuild(root, pkg, binary string, race bool) error {
	cgo := "CGO_ENABLED=0"
	if race {
		cgo = "CGO_ENABLED=1"
	}
	// Debug information would double the time to link; stack traces do without it.
	cmd := exec.Command("go", "build", fmt.Sprint("-race=", race), "-ldflags=-w", "-buildvcs=false", "-o", binary, pkg)
	cmd.Dir = root
	cmd.Env = append(os.Environ(), cgo)
	if _, err := output(cmd); err != nil {
		return err
	}
	return os.Chmod(binary, 0o755)
}

// dependOnSources lists the module's directories. go test's cache watches what
// a test reads, and knows nothing of a binary that the test builds.
func dependOnSources(root string) error {
	return filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || (path != root && entry.IsDir() && strings.HasPrefix(entry.Name(), ".")) {
			return fs.SkipDir
		}
		return nil
	})
}
