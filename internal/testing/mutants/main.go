// Command mutants takes each safety rule out of a copy of the source, and
// expects a test to fail. Run it from the module's root. Arguments name the
// mutants to try; the default is all.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/walproxy/walproxy/internal/testing/overlay"
)

var histories = flag.Int("histories", 50000, "how many simulated histories a mutant may survive")

func main() {
	flag.Parse()
	if err := run(flag.Args()); err != nil {
		fmt.Fprintln(os.Stderr, "mutants:", err)
		os.Exit(1)
	}
}

func run(names []string) error {
	chosen, err := choose(names)
	if err != nil {
		return err
	}
	failures := make([]error, len(chosen))
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	for i, m := range chosen {
		group.Go(func() error {
			verdict, err := m.kill()
			if err != nil {
				failures[i] = fmt.Errorf("%s: %w", m.name, err)
				verdict = "NOT KILLED"
			}
			fmt.Printf("%-18s %s\n", m.name, verdict)
			return nil
		})
	}
	_ = group.Wait() // every failure is reported, not only the first
	return errors.Join(failures...)
}

func choose(names []string) ([]mutant, error) {
	if len(names) == 0 {
		return mutants, nil
	}
	var chosen []mutant
	for _, name := range names {
		i := slices.IndexFunc(mutants, func(m mutant) bool { return m.name == name })
		if i < 0 {
			return nil, fmt.Errorf("there is no mutant %q", name)
		}
		chosen = append(chosen, mutants[i])
	}
	return chosen, nil
}

// complaint finds the first message of a failed test.
var complaint = regexp.MustCompile(`_test\.go:\d+: (.*)`)

// kill returns what the mutant's killer says of it. A mutant that does not
// build, or merely panics, proves nothing.
func (m mutant) kill() (verdict string, err error) {
	scratch, err := os.MkdirTemp("", "mutant")
	if err != nil {
		return "", err
	}
	defer func() { _ = os.RemoveAll(scratch) }() // a leftover does no harm
	edited, err := overlay.Write(".", scratch, m.edit())
	if err != nil {
		return "", err
	}
	test := exec.Command("go", "test", edited, "-vet=off", "-count=1", "-cpu=1", "-run=^"+m.killer+"$",
		m.killersPackage())
	if m.isSimulated() {
		test.Args = append(test.Args, fmt.Sprint("-sim.count=", *histories))
	}
	test.Env = append(os.Environ(), "GOGC=800")
	raw, err := test.CombinedOutput()
	if err == nil {
		return "", fmt.Errorf("%s passes without the rule, or no longer exists", m.killer)
	}
	output := string(raw)
	found := complaint.FindStringSubmatch(output)
	if found == nil || !strings.Contains(output, "--- FAIL: "+m.killer) || strings.Contains(output, "panic: ") ||
		strings.HasPrefix(found[1], "count: ") {
		return "", fmt.Errorf("%s failed for another reason: %w\n%s", m.killer, err, output)
	}
	if m.isSimulated() {
		return found[1], nil
	}
	return m.killer + ": " + found[1], nil
}

func (m mutant) isSimulated() bool { return m.killer == simulation || m.killer == groupSimulation }

func (m mutant) killersPackage() string {
	if m.killer == groupSimulation {
		return "./internal/testing/groupsim"
	}
	return "./" + filepath.Dir(m.file)
}

func (m mutant) edit() overlay.Edit {
	return overlay.Edit{File: m.file, Old: m.rule, New: m.without}
}
