package patroni

import (
	"errors"
	"reflect"
	"slices"
)

// recordKey is where attach keeps its record. Patroni stores a key that it does not know, and ignores it.
const recordKey key = "walproxy"

// record is what attach has done, and all that detach needs to undo it.
type record struct {
	Proxies []Proxy `json:"proxies"`
	// Program and Standby are the hook's, and stay when attach is run again without their flags.
	Program string   `json:"program"`
	Standby string   `json:"standby"`
	Changes []change `json:"changes"`
	// Sections did not exist before.
	Sections []key `json:"sections,omitempty"`
}

// change is one key that attach has set. Before is nil if detach must remove it.
type change struct {
	Key    key `json:"key"`
	Before any `json:"before,omitempty"`
	After  any `json:"after"`
}

var errBadRecord = errors.New("the key `walproxy` in Patroni's dynamic configuration is not as attach wrote it: " +
	"remove it with `patronictl edit-config`, along with synchronous_standby_names and pre_promote")

// draft is a dynamic configuration that is being edited, with its record. It does no I/O.
type draft struct {
	original, config Config
	record
	// notes are for the operator.
	notes []string
}

func newDraft(original Config) (*draft, error) {
	d := &draft{original: original}
	if err := convert(original, &d.config); err != nil {
		return nil, err
	}
	if d.isAttached() && convert(original.at(recordKey), &d.record) != nil {
		return nil, errBadRecord
	}
	return d, nil
}

func (d *draft) isAttached() bool { return d.original.at(recordKey) != nil }

func (d *draft) isEdited() bool { return len(difference(d.original, d.config)) > 0 }

// changeOf returns nil for a key that attach has not set.
func (d *draft) changeOf(k key) *change {
	i := slices.IndexFunc(d.Changes, func(c change) bool { return c.Key == k })
	if i < 0 {
		return nil
	}
	return &d.Changes[i]
}

// isAsAttached reports a key that attach has set, and nobody since.
func (d *draft) isAsAttached(k key) bool {
	c := d.changeOf(k)
	return c != nil && reflect.DeepEqual(c.After, d.config.at(k))
}

// set keeps the first value that it ever replaced.
func (d *draft) set(k key, value any) {
	if d.changeOf(k) == nil {
		d.Changes = append(d.Changes, change{Key: k, Before: d.config.at(k)})
	}
	d.changeOf(k).After = value
	for _, section := range d.config.put(k, value) {
		if !slices.Contains(d.Sections, section) {
			d.Sections = append(d.Sections, section)
		}
	}
}

// restore puts back what attach replaced, whatever the key holds now.
func (d *draft) restore(k key) {
	if c := d.changeOf(k); c != nil {
		d.config.put(k, c.Before)
	}
	d.forget(k)
}

// undo is restore, unless the operator has set the key since.
func (d *draft) undo(k key) {
	switch {
	case d.changeOf(k) == nil:
	case d.isAsAttached(k), d.config.at(k) == nil:
		d.restore(k)
	default:
		d.notes = append(d.notes, "leaving "+k.String()+" as it is, since it was changed after attach")
		d.forget(k)
	}
}

func (d *draft) forget(k key) {
	d.Changes = slices.DeleteFunc(d.Changes, func(c change) bool { return c.Key == k })
}

// saveRecord puts the record into the same patch as the changes, so that no change is ever without it.
func (d *draft) saveRecord() error {
	var section map[string]any
	if err := convert(d.record, &section); err != nil {
		return err
	}
	d.config.put(recordKey, section)
	return nil
}

// dropRecord also removes the sections that attach made, if nothing else has moved in.
func (d *draft) dropRecord() {
	for _, k := range slices.Backward(d.Sections) {
		if section, exists := d.config.at(k).(map[string]any); exists && len(section) == 0 {
			d.config.put(k, nil)
		}
	}
	d.config.put(recordKey, nil)
}
