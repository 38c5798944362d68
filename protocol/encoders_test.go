package protocol

import (
	"bytes"
	"math/rand/v2"
	"runtime"
	"sync"
	"testing"
	"time"
)

// setKeptEncodersUsed makes them free to claim with the zero time, and out of reach with a later one than now.
func setKeptEncodersUsed(used time.Time) {
	for i := range keptEncoders {
		keptEncoders[i].mu.Lock()
		keptEncoders[i].used = used
		keptEncoders[i].mu.Unlock()
	}
}

// link is both ends of a compressed stream.
type link struct {
	Compressor
	Decompressor
}

// cross compresses in place, as a sender does, and returns how many bytes went over the link.
func (l *link) cross(t *testing.T, data []byte) int {
	t.Helper()
	want := Early{Data: data}.Append(nil)
	frames := bytes.Clone(want)
	frame, err := l.Append(frames[:0], frames)
	var got []byte
	if err == nil {
		err = l.Decode(frame[5:], func(payload []byte) error {
			got = append(appendFrame(got, payload[0], len(payload)-1), payload[1:]...)
			return nil
		})
	}
	if err != nil || !bytes.Equal(got, want) {
		t.Errorf("%d bytes come back as %d: %v", len(want), len(got), err)
	}
	return len(frame)
}

func noise(seed byte, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data) // it never fails
	return data
}

func TestACrowdLeavesTheFirstStreamsTheirHistory(t *testing.T) {
	setKeptEncodersUsed(time.Time{})
	data := noise(0, 8192) // which compresses only as a repetition
	links := make([]link, 3*maxKeptEncoders)
	for i := range links {
		links[i].cross(t, data)
		if i == maxKeptEncoders-1 {
			setKeptEncodersUsed(time.Now().Add(time.Hour))
		}
	}
	for i := len(links) - 1; i >= 0; i-- {
		if hasHistory := links[i].cross(t, data) < 100; hasHistory != (i < maxKeptEncoders) {
			t.Errorf("stream %d has its history: %v", i, hasHistory)
		}
	}

	setKeptEncodersUsed(time.Time{})
	last := &links[len(links)-1]
	last.cross(t, data)
	if size := last.cross(t, data); size >= 100 {
		t.Errorf("with the others silent, a repetition takes %d bytes", size)
	}
	links[0].cross(t, data) // whose encoder it took
}

func TestStreamsSurviveEveryChangeOfEncoder(t *testing.T) {
	var running sync.WaitGroup
	for seed := range byte(2 * maxKeptEncoders) {
		running.Go(func() {
			random := rand.New(rand.NewPCG(uint64(seed), 0))
			data := bytes.Repeat(noise(seed, 5000), 60)
			var l link
			for range 40 {
				if random.IntN(8) == 0 {
					setKeptEncodersUsed(time.Time{})
				}
				l.cross(t, data[:random.IntN(len(data))>>random.IntN(10)])
				empty, err := l.Append(nil, nil)
				if err == nil {
					err = l.Decode(empty[5:], nil)
				}
				if err != nil {
					t.Error(err)
				}
			}
		})
	}
	running.Wait()
}

func TestCompressorsShareAFixedAmountOfMemory(t *testing.T) {
	liveBytes := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	setKeptEncodersUsed(time.Time{})
	frames := Early{Data: bytes.Repeat(noise(0, 1000), 64)}.Append(nil)
	compressors := make([]Compressor, 100)
	before := liveBytes()
	for i := range compressors {
		mustCompress(t, &compressors[i], frames)
	}
	if used, most := liveBytes()-before, int64(4*maxKeptEncoders+2*cap(sharedInUse))<<20; used > most {
		t.Errorf("%d compressors take %d bytes, over %d", len(compressors), used, most)
	}
	runtime.KeepAlive(compressors)
}
