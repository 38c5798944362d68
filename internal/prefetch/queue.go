package prefetch

import (
	"os"

	"golang.org/x/sys/unix"
)

// readQueue tracks the reads in flight. Unbounded, they would fill the device's
// queue, ahead of the standby's own.
type readQueue struct {
	inFlight []read // oldest first
}

type read struct {
	file     *os.File
	lastByte int64
	// closes is set on a file's last read.
	closes bool
}

func (q *readQueue) start(file *os.File, offset, size int64) {
	_ = unix.Fadvise(int(file.Fd()), offset, size, unix.FADV_WILLNEED) // if it fails, replay reads the page itself
	q.inFlight = append(q.inFlight, read{file: file, lastByte: offset + size - 1})
}

func (q *readQueue) closeWhenRead(file *os.File) {
	if last := len(q.inFlight) - 1; last >= 0 && q.inFlight[last].file == file {
		q.inFlight[last].closes = true
	} else {
		file.Close()
	}
}

// waitUntilInFlight retires the oldest reads. A hint gives no sign of its end,
// so it reads a byte of the last of them, and takes the others to be done too.
func (q *readQueue) waitUntilInFlight(most int) {
	done := q.inFlight[:max(0, len(q.inFlight)-most)]
	if len(done) == 0 {
		return
	}
	var one [1]byte
	last := done[len(done)-1]
	_, _ = last.file.ReadAt(one[:], last.lastByte) // the file may have been truncated
	for _, r := range done {
		if r.closes {
			r.file.Close()
		}
	}
	q.inFlight = q.inFlight[len(done):]
}
