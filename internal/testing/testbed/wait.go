package testbed

import (
	"errors"
	"time"
)

// Patience bounds every wait. It is generous because only a failure reaches it.
const Patience = 60 * time.Second

var errNotYet = errors.New("it never happened")

// Until waits for condition to hold. The description follows "waiting for".
func (b *Bed) Until(description string, condition func() bool) {
	b.Helper()
	b.Eventually(description, func() error {
		b.Helper()
		if condition() {
			return nil
		}
		return errNotYet
	})
}

// Eventually waits for attempt to succeed, and otherwise reports its last error.
func (b *Bed) Eventually(description string, attempt func() error) {
	b.Helper()
	if err := retry(attempt); err != nil {
		b.Fatalf("waiting for %s: %v", description, err)
	}
}

func retry(attempt func() error) error {
	deadline := time.Now().Add(Patience)
	for pause := 2 * time.Millisecond; ; pause = min(2*pause, 50*time.Millisecond) {
		if err := attempt(); err == nil || time.Now().After(deadline) {
			return err
		}
		time.Sleep(pause)
	}
}

// A Task is work that goes on while the test does something else.
type Task struct {
	bed         *Bed
	description string
	done        chan struct{}
	err         error
}

// Go starts work, which must not end the test itself.
func (b *Bed) Go(description string, work func() error) *Task {
	t := &Task{bed: b, description: description, done: make(chan struct{})}
	go func() {
		defer close(t.done)
		t.err = work()
	}()
	return t
}

// Done reports whether the work has returned.
func (t *Task) Done() bool { return isClosed(t.done) }

// Wait waits for the work to return, and passes on its error.
func (t *Task) Wait() error {
	t.bed.Helper()
	t.bed.await(t.description, t.done)
	return t.err
}

func (b *Bed) await(description string, done <-chan struct{}) {
	b.Helper()
	select {
	case <-done:
	case <-time.After(Patience):
		b.Fatalf("waiting for %s: %v", description, errNotYet)
	}
}

func isClosed(done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	default:
		return false
	}
}
