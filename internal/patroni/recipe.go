package patroni

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/walproxy/walproxy/internal/config"
	"github.com/walproxy/walproxy/internal/quorum"
)

const (
	hookKey        key = "postgresql/pre_promote"
	rewindKey      key = "postgresql/use_pg_rewind"
	useSlotsKey    key = "postgresql/use_slots"
	lagKey         key = "maximum_lag_on_failover"
	slotsKey       key = "slots/"
	parametersKey  key = "postgresql/parameters/"
	namesKey           = parametersKey + namesSetting
	walKeepKey         = parametersKey + "wal_keep_size"
	slotWALKeepKey     = parametersKey + "max_slot_wal_keep_size"
	stampKey           = parametersKey + stampSetting

	namesSetting = "synchronous_standby_names"
	// stampSetting is a parameter that means nothing to PostgreSQL. Patroni cannot be asked which
	// configuration a member has loaded, but a member that shows the stamp has the hook that came with it.
	stampSetting = "walproxy.recipe"

	// anyLag lets every member take part in a leader race: the hook gives it what it lacks.
	anyLag = 1 << 40
	// leastWALKept is how far a proxy may lag when a member is promoted that has no slot for it.
	leastWALKept config.Size = 1 << 30
	// mostWALForSlot is the most that a dead proxy can pin.
	mostWALForSlot = "50GB"
)

// Proxy is how the leader knows a proxy: by its upstream.application_name and upstream.slot.
type Proxy struct {
	Name string `json:"name"`
	Slot string `json:"slot"`
}

// recipe is what attach puts into the dynamic configuration.
type recipe struct {
	proxies []Proxy
	hook    hook
}

// refusal returns why the recipe cannot work in a configuration, or nil.
func (r recipe) refusal(d *draft) error {
	present := d.config.text(hookKey)
	switch {
	case d.config.SynchronousMode():
		return errors.New("synchronous_mode is on, so Patroni owns synchronous_standby_names, and commits cannot " +
			"wait for the proxies: docs/patroni.md says how to turn it off with no unprotected commit")
	case d.config.at("standby_cluster") != nil:
		return errors.New("this is a standby cluster, which has no commits to protect")
	case d.config.dropsSlots():
		return errors.New("postgresql.use_slots is off, so Patroni would drop the proxies' slots: turn it on")
	case present != "" && present != r.hook.command() && !d.isAsAttached(hookKey):
		return errors.New("postgresql.pre_promote is set to a hook of your own, which attach will not replace: " +
			"docs/patroni.md says how to run both")
	}
	for _, p := range r.proxies {
		if d.config.Get("slots", p.Slot) != nil && !d.config.keepsSlot(p.Slot) {
			return fmt.Errorf("the slot %q of the proxy %q is one of Patroni's logical slots: change upstream.slot",
				p.Slot, p.Name)
		}
	}
	return nil
}

// addHook is the first half of attach: all that must be on every member before a commit relies on it.
func (r recipe) addHook(d *draft) error {
	if err := r.refusal(d); err != nil {
		return err
	}
	if d.changeOf(hookKey) == nil && d.config.text(hookKey) != "" { // it is ours, and detach must not bring it back
		d.config.put(hookKey, nil)
	}
	d.set(hookKey, r.hook.command())
	for _, p := range r.proxies {
		if !d.config.keepsSlot(p.Slot) {
			d.set(slotsKey+key(p.Slot), map[string]any{"type": "physical"})
		}
	}
	if d.config.walKept() < leastWALKept {
		d.set(walKeepKey, leastWALKept.String())
	}
	if d.config.at(slotWALKeepKey) == nil {
		d.set(slotWALKeepKey, mostWALForSlot)
	}
	if d.config.at(rewindKey) == nil {
		d.set(rewindKey, true)
	}
	// After an attach that did not finish, a new stamp has a member that failed to load the last one try again.
	if d.isEdited() || !d.isAsAttached(stampKey) || d.changeOf(namesKey) == nil {
		d.stamp()
	}
	d.Proxies = r.proxies
	d.Program = r.hook.program
	d.Standby = string(r.hook.standby)
	return d.saveRecord()
}

// addQuorum is the second half of attach.
func (r recipe) addQuorum(d *draft) error {
	if !d.isAsAttached(hookKey) || d.config.SynchronousMode() {
		return errors.New("somebody has changed the dynamic configuration meanwhile")
	}
	names := majorityOf(r.proxies)
	if present := d.config.text(namesKey); namesExactly(present, r.proxies) { // the operator's own quorum
		names = present
	}
	if d.changeOf(namesKey) == nil && namesAny(d.config.text(namesKey), r.proxies) {
		d.config.put(namesKey, nil) // after detach, commits must not wait for proxies
	}
	d.set(namesKey, names)
	if !d.config.allowsAnyLag() {
		d.set(lagKey, json.Number(strconv.Itoa(anyLag)))
	}
	for _, c := range slices.Clone(d.Changes) {
		slot, isSlot := strings.CutPrefix(string(c.Key), string(slotsKey))
		if isSlot && !slices.ContainsFunc(r.proxies, func(p Proxy) bool { return p.Slot == slot }) {
			d.undo(c.Key)
		}
	}
	// Also because Patroni would not write a value that ALTER SYSTEM has put in force already.
	if d.isEdited() {
		d.stamp()
	}
	return d.saveRecord()
}

// removeQuorum is the first half of detach. The hook stays while any member may still wait for the proxies.
func removeQuorum(d *draft) error {
	if !d.isAttached() {
		return nil
	}
	if namesAny(d.config.text(namesKey), d.Proxies) && !d.isAsAttached(namesKey) {
		d.set(namesKey, d.config.at(namesKey))
		if namesAny(fmt.Sprint(d.changeOf(namesKey).Before), d.Proxies) {
			d.changeOf(namesKey).Before = nil
		}
	}
	d.undo(namesKey)
	d.undo(lagKey)
	if d.isEdited() {
		d.stamp()
	}
	return d.saveRecord()
}

// removeHook is the second half of detach.
func removeHook(d *draft) error {
	if d.callsOurProgram() { // even with a flag added, it would stop every promotion once the proxies are gone
		d.restore(hookKey)
	}
	d.restore(stampKey)
	for _, c := range slices.Clone(d.Changes) {
		d.undo(c.Key)
	}
	d.dropRecord()
	return nil
}

func (d *draft) stamp() { d.set(stampKey, "s"+strings.ToLower(rand.Text()[:8])) }

// callsOurProgram reports that the hook is attach's, though its flags may have been edited.
func (d *draft) callsOurProgram() bool {
	return d.isAttached() && strings.HasPrefix(d.config.text(hookKey), quoteWord(d.Program)+" handover ")
}

var handoverCall = regexp.MustCompile(`\bhandover\b.*--standby`)

// hasHandover reports a hook in which a handover can be seen. One inside a script cannot.
func (c Config) hasHandover() bool { return handoverCall.MatchString(c.text(hookKey)) }

func (c Config) dropsSlots() bool { return c.at(useSlotsKey) != nil && !isOn(c.at(useSlotsKey)) }

// keepsSlot reports a permanent physical slot, which is what Patroni makes of one with no details.
func (c Config) keepsSlot(name string) bool {
	slots, _ := c.Get("slots").(map[string]any)
	_, listed := slots[name]
	return listed && c.Get("slots", name, "type") != "logical" && c.Get("slots", name, "plugin") == nil
}

func (c Config) allowsAnyLag() bool {
	lag, _ := strconv.ParseInt(c.text(lagKey), 10, 64) // Patroni's default is low too
	return lag >= anyLag
}

// walKept is wal_keep_size, which Patroni derives from wal_keep_segments if it is not set.
func (c Config) walKept() config.Size {
	const megabyte, segment = 1 << 20, 16 << 20
	text := c.text(walKeepKey)
	if text == "" {
		segments, _ := strconv.Atoi(c.text(parametersKey + "wal_keep_segments"))
		return config.Size(segments) * segment
	}
	if megabytes, err := strconv.Atoi(text); err == nil {
		return config.Size(megabytes) * megabyte
	}
	size, _ := config.ParseSize(text) // PostgreSQL would refuse it too
	return size
}

// majorityOf returns the synchronous_standby_names under which most of the proxies have each commit.
func majorityOf(proxies []Proxy) string {
	var quoted []string
	for _, p := range proxies {
		quoted = append(quoted, `"`+strings.ReplaceAll(p.Name, `"`, `""`)+`"`)
	}
	names := fmt.Sprintf("ANY %d (%s)", len(proxies)/2+1, strings.Join(quoted, ", "))
	if rule, err := quorum.Parse(names); err == nil {
		return rule.String() // without the quotes that are not needed
	}
	return names
}

// namesExactly reports a synchronous_standby_names that lists all the proxies and nobody else, and can be met.
func namesExactly(names string, proxies []Proxy) bool {
	rule, _ := quorum.Parse(names) // nil names nobody
	var all []string
	for _, p := range proxies {
		if !rule.Names(p.Name) {
			return false
		}
		all = append(all, p.Name)
	}
	return rule != nil && !rule.NamesAll() && len(rule.Without(all)) == 0 && rule.Need() <= len(proxies)
}

// namesAny reports a synchronous_standby_names that lists a proxy by its name.
func namesAny(names string, proxies []Proxy) bool {
	rule, _ := quorum.Parse(names)
	return !rule.NamesAll() && slices.ContainsFunc(proxies, func(p Proxy) bool { return rule.Names(p.Name) })
}
