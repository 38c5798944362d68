package fanout

import (
	"cmp"
	"sync"

	"github.com/walproxy/walproxy/buffer"
)

const (
	// runSize is how much WAL goes into one write to a client that is far behind. A step at a time is a fifth slower.
	// It divides every segment size, so no run waits for a second segment from the archive.
	runSize = 4 * fileStep
	// maxRuns bounds the memory in runs, however many clients stall. The others get a step at a time.
	maxRuns = 16
)

// run has room for the steps of one write, with their headers.
type run [runSize + 1<<10]byte

var (
	runs      = sync.Pool{New: func() any { return new(run) }}
	runsInUse = make(chan struct{}, maxRuns)
)

// isFarBehind reports a step that comes from a file, with plenty after it.
func (w *sender) isFarBehind(step buffer.Step) bool {
	return w.compressor == nil && step.Kind == buffer.Confirmed && step.Limit-step.From > runSize &&
		step.To-step.From <= fileStep && !w.client.reader.InMemory(step.From)
}

// catchUp sends a step that is far behind, and those after it up to a multiple of runSize, in one write.
func (w *sender) catchUp(step buffer.Step) error {
	select {
	case runsInUse <- struct{}{}:
		defer func() { <-runsInUse }()
	default:
		return w.copy(step)
	}
	room := runs.Get().(*run)
	defer runs.Put(room)
	out, err := w.appendStep(w.appendKeepalive(startOf(room[:])), step, w.source.read)
	for err == nil && w.next == step.To && step.To%runSize != 0 {
		step, err = w.nextStep(w.stepSize())
		if err != nil {
			break
		}
		if !w.isFarBehind(step) {
			w.pending = step
			break
		}
		out, err = w.appendStep(out, step, w.source.read)
	}
	return cmp.Or(w.write(out), err)
}
