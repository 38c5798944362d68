package patroni

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/walproxy/walproxy/internal/config"
	"github.com/walproxy/walproxy/internal/connstring"
)

const (
	// mostConflicts is how often a patch is tried while others are changing the configuration too.
	mostConflicts = 3
	wakeTimeout   = time.Second
)

// Options are the command line of `walproxy patroni attach` and `detach`.
type Options struct {
	File *config.Run
	// Program and Standby go into the hook. Either may be empty.
	Program  string
	Standby  connstring.Conninfo
	DryRun   bool
	Progress io.Writer
}

// operation is one run of attach or detach. It keeps no state of its own, so it may be killed and run again.
type operation struct {
	Options
	client *Client
	// known tells our cluster from another.
	known Roster
	// shownHook stands for the hook in what is printed.
	shownHook string
	// pretended is the configuration as a dry run has left it.
	pretended Config
}

func newOperation(options Options, known Roster) (*operation, error) {
	if !options.File.Patroni.Enabled() {
		return nil, errors.New("the file has no patroni.urls")
	}
	client, err := NewClient(options.File.Patroni)
	return &operation{Options: options, client: client, known: known}, err
}

func (o *operation) say(format string, args ...any) { fmt.Fprintf(o.Progress, format+"\n", args...) }

// look asks a member of our cluster: one of patroni.urls, or else any that the proxy knew of.
func (o *operation) look(ctx context.Context) (sight, error) {
	ask := func(ctx context.Context, url string) (sight, error) {
		seen, err := o.client.look(ctx, url)
		if err == nil && (o.known.SystemID != 0 || o.known.Scope != "") {
			_, err = o.client.identify(ctx, url, o.known, seen.cluster)
		}
		return seen, err
	}
	seen, err := askAny(ctx, o.File.Patroni.URLs, ask)
	others := o.known.apisBesides(o.File.Patroni.URLs)
	if err == nil || len(others) == 0 || o.File.Patroni.User != "" { // the others are not told the password
		return seen, err
	}
	seen, othersErr := askAny(ctx, others, ask)
	if othersErr != nil {
		return sight{}, err
	}
	return seen, nil
}

// edit takes one step, as one patch. It returns the configuration after it, and whether that is a change.
func (o *operation) edit(ctx context.Context, step func(*draft) error) (after Config, changed bool, err error) {
	for range mostConflicts {
		after, changed, err = o.tryEdit(ctx, step)
		if !errors.Is(err, refusal(http.StatusConflict)) {
			break
		}
	}
	return after, changed, err
}

func (o *operation) tryEdit(ctx context.Context, step func(*draft) error) (after Config, changed bool, err error) {
	seen, err := o.look(ctx)
	if err != nil {
		return nil, false, err
	}
	if o.pretended != nil {
		seen.config = o.pretended
	}
	d, err := newDraft(seen.config)
	if err != nil {
		return nil, false, err
	}
	if err := step(d); err != nil {
		return nil, false, err
	}
	patch := difference(d.original, d.config)
	switch {
	case o.DryRun:
		o.pretended = d.config
		err = o.client.touch(ctx, seen.url)
	case len(patch) > 0:
		// Only to the member that has just answered: a second copy could arrive after the next step.
		err = o.client.patch(ctx, seen.url, patch)
		o.wakeMembers(ctx)
	}
	if err != nil {
		return nil, false, err
	}
	o.describe("", patch, d.original)
	for _, note := range d.notes {
		o.say("%s", note)
	}
	return d.config, len(patch) > 0, nil
}

// wakeMembers saves a loop_wait.
func (o *operation) wakeMembers(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, wakeTimeout)
	defer cancel()
	var calls sync.WaitGroup
	for _, url := range o.File.Patroni.URLs {
		calls.Go(func() { _ = o.client.touch(ctx, url) }) // or else it takes a little longer
	}
	calls.Wait()
}

// describe prints a line for each key of a patch, but for our own bookkeeping.
func (o *operation) describe(prefix key, patch map[string]any, before Config) {
	set, remove := "set", "removed"
	if o.DryRun {
		set, remove = "would set", "would remove"
	}
	for _, name := range slices.Sorted(maps.Keys(patch)) {
		k := prefix + key(name)
		section, isSection := patch[name].(map[string]any)
		oldSection, wasSection := before.at(k).(map[string]any)
		switch {
		case k == recordKey || k == stampKey:
		case isSection && prefix != slotsKey:
			o.describe(k+"/", section, before)
		case wasSection && prefix != slotsKey && patch[name] == nil:
			o.describe(k+"/", difference(oldSection, nil), before)
		case patch[name] == nil:
			o.say("%s %s", remove, k)
		case k == hookKey:
			o.say("%s %s: %s", set, k, cmp.Or(o.shownHook, "as it was before attach"))
		case before.at(k) == nil:
			o.say("%s %s: %s", set, k, asJSON(patch[name]))
		default:
			o.say("%s %s: %s, in place of %s", set, k, asJSON(patch[name]), asJSON(before.at(k)))
		}
	}
}

// asJSON also keeps control characters from the terminal.
func asJSON(value any) []byte {
	text, _ := json.Marshal(value) // it came from JSON
	return text
}
