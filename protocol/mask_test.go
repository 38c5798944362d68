package protocol

import (
	"bytes"
	"hash/crc32"
	"math/rand/v2"
	"testing"
)

// plausibleWAL is two pages of linked records with right checksums. The second
// page opens with the end of a record.
func plausibleWAL(at uint64) (data []byte, records int) {
	data = make([]byte, 2*maskPage)
	data[2] = 2
	data[maskPage+16] = 11
	var prev uint64
	for _, span := range [][2]int{{40, maskPage}, {maskPage + 24 + 16, 2 * maskPage}} {
		for next := span[0]; next+56 <= span[1]; next += 56 {
			record := data[next : next+50]
			le.PutUint32(record, 50)
			le.PutUint32(record[4:], 700)
			le.PutUint64(record[8:], prev)
			le.PutUint32(record[20:], crc32.Checksum(append(bytes.Clone(record[24:]), record[:20]...), castagnoli))
			prev = at + uint64(next)
			records++
		}
	}
	return data, records
}

func TestMaskZeroesWhatItCanPredict(t *testing.T) {
	const at = 1 << 24
	data, records := plausibleWAL(at)
	frames := Early{Start: at + 96, Data: data[96:]}.Append(WAL{Start: at, Data: data[:96]}.Append(nil))
	eachRecord(frames, new(masker).mask)
	zeroed := 0
	eachRecord(frames, func(record []byte, _ uint64) {
		if bytes.Equal(record[4:24], make([]byte, 20)) {
			zeroed++
		}
	})
	if zeroed != records-1 {
		t.Errorf("%d of %d headers are zeroed; want all but the first", zeroed, records)
	}
}

func TestUnmaskUndoesMaskForAnyBytes(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	var sender, receiver masker
	for range 2000 {
		data, _ := plausibleWAL(0)
		for range random.IntN(200) {
			data[random.IntN(len(data))] = byte(random.IntN(256))
		}
		from := []int{0, 96, random.IntN(len(data))}[random.IntN(3)]
		want := data[from : from+random.IntN(len(data)-from+1)]
		got := bytes.Clone(want)
		at := uint64(from) + []uint64{0, 8, 3, ^uint64(maskPage - 1)}[random.IntN(4)]
		eachRecordAt(got, at, sender.mask)
		eachRecordAt(got, at, receiver.unmask)
		if !bytes.Equal(got, want) {
			t.Fatalf("%d bytes at %x come back changed", len(want), at)
		}
	}
}
