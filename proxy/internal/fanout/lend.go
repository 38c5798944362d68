package fanout

import (
	"github.com/walproxy/walproxy/buffer"
	"github.com/walproxy/walproxy/internal/pgserver"
	"github.com/walproxy/walproxy/internal/socket"
	"github.com/walproxy/walproxy/internal/wal"
)

// lend sends a step from the ring by reference, with sendfile.
func (w *sender) lend(step buffer.Step) error {
	w.source.close()
	var room [64]byte
	header := w.appendHeader(w.appendKeepalive(room[:0]), step)
	w.count(step)
	if err := w.socket.WriteMore(header); err != nil {
		return pgserver.SendFailed(err)
	}
	at := step.From
	err := w.socket.WhileWritable(func(sendFile socket.SendFile) bool {
		if at == step.To {
			return false
		}
		return w.client.reader.Lend(at, int(step.To-at), func(fd int, offset int64, size int) int {
			n := sendFile(fd, offset, size)
			at += wal.LSN(n)
			return n
		})
	})
	if err != nil || at == step.To {
		return pgserver.SendFailed(err)
	}
	return w.finishByCopy(at, step.To)
}

// finishByCopy sends the rest of a message to a client so slow that the ring has moved on.
func (w *sender) finishByCopy(at, end wal.LSN) error {
	scratch := batches.Get().(*batch)
	defer batches.Put(scratch)
	for at < end {
		piece := scratch[:min(end-at, copyStep-at%copyStep)]
		if err := w.source.read(piece, at); err != nil {
			return pgserver.HangUpSilently(w.readError(err, at)) // an error message now would pass for WAL
		}
		if err := w.write(piece); err != nil {
			return err
		}
		at += wal.LSN(len(piece))
	}
	return nil
}
