// Package event lets a part of the proxy tell others of its changes without
// knowing who they are.
package event

// Event is a list of listeners. They are added while the proxy is being wired,
// before any goroutine starts, and run on the goroutine that fires the event.
type Event struct{ listeners []func() }

// Listen adds a listener.
func (e *Event) Listen(listener func()) { e.listeners = append(e.listeners, listener) }

// Fire calls the listeners in the order in which they were added.
func (e *Event) Fire() {
	for _, listener := range e.listeners {
		listener()
	}
}

// Of is an Event that carries a value.
type Of[Value any] struct{ listeners []func(Value) }

// Listen adds a listener.
func (e *Of[Value]) Listen(listener func(Value)) { e.listeners = append(e.listeners, listener) }

// Fire calls the listeners in the order in which they were added.
func (e *Of[Value]) Fire(value Value) {
	for _, listener := range e.listeners {
		listener(value)
	}
}

// Signal wakes one goroutine, which receives from it. Wake-ups that come while
// that goroutine is busy count as one, and none is lost.
type Signal chan struct{}

// NewSignal returns a Signal with no wake-up pending.
func NewSignal() Signal { return make(Signal, 1) }

// Wake never blocks.
func (s Signal) Wake() {
	select {
	case s <- struct{}{}:
	default:
	}
}
