package fanout

import "runtime"

// newCompressionTurns admits the asynchronous clients to the process's few encoders. A crowd of
// them thus queues here, and leaves an encoder and a core to the clients that commits wait for.
func newCompressionTurns() chan struct{} { return make(chan struct{}, max(1, runtime.GOMAXPROCS(0)-1)) }

// compress packs frames in place, so that a stalled client holds one batch.
func (w *sender) compress(frames []byte) ([]byte, error) {
	if !w.client.synchronous.Load() {
		turns := w.client.set.compressionTurns
		turns <- struct{}{}
		defer func() { <-turns }()
	}
	return w.compressor.Append(frames[:0], frames)
}
