package buffer_test

import (
	"fmt"
	"os"

	"github.com/walproxy/walproxy/buffer"
)

func check(err error) {
	if err != nil {
		panic(err)
	}
}

// This creates a log, feeds and flushes it, reads it, and opens it again. A
// program that goes on would also keep Log.Run running.
func Example() {
	path, err := os.MkdirTemp("", "buffer")
	check(err)
	defer func() { check(os.RemoveAll(path)) }()
	dir := buffer.Dir(path)
	lock, err := dir.Lock()
	check(err)
	defer lock.Close()

	// A server states these in IDENTIFY_SYSTEM and SHOW.
	const timeline, start = 1, 0x1000000
	layout := buffer.Layout{SystemID: 7, SegmentSize: 1 << 20, PageSize: 8 << 10}
	log, err := buffer.Create(buffer.Options{FS: dir}, layout, timeline, start, nil)
	check(err)

	// Each replication connection has a Feed, which takes the WAL of its messages.
	feed, err := log.Follow()
	check(err)
	check(feed.Flushed(feed.Start(), []byte("some WAL")))
	log.Flush(func() { fmt.Println("durable up to", log.State().Durable) })

	// Each client has a Reader, which says what to send next.
	reader := log.NewReader(buffer.ReaderOptions{Timeline: timeline, Start: start})
	step, err := reader.Next(64 << 10)
	check(err)
	data := make([]byte, step.To-step.From)
	check(reader.Read(data, step.From))
	fmt.Printf("read %q at %s\n", data, step.From)
	reader.Close()
	check(log.Close())

	log, err = buffer.Open(buffer.Options{FS: dir})
	check(err)
	fmt.Println("reopened, confirmed up to", log.State().Confirmed)
	check(log.Close())

	// Output:
	// durable up to 0/1000008
	// read "some WAL" at 0/1000000
	// reopened, confirmed up to 0/1000008
}
