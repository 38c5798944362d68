package buffer_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/walproxy/walproxy/buffer"
	"github.com/walproxy/walproxy/internal/disk"
	"github.com/walproxy/walproxy/internal/testing/simdisk"
	"github.com/walproxy/walproxy/internal/testing/walgen"
	"github.com/walproxy/walproxy/internal/wal"
)

type storedFiles map[string][]byte

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func readFiles(t testing.TB, fsys disk.FS, dirs ...string) storedFiles {
	files := storedFiles{}
	for _, dir := range dirs {
		names, _ := fsys.List(dir) // none, if it is missing
		for _, name := range names {
			name = path.Join(dir, name)
			if !slices.Contains([]string{"wal", "sums", "set-aside"}, path.Base(name)) {
				content, err := disk.ReadFile(fsys, name)
				must(t, err)
				files[name] = content
			}
		}
	}
	return files
}

func (files storedFiles) onDisk(t testing.TB, seed uint64) *simdisk.Disk {
	d := simdisk.New(rand.New(rand.NewPCG(seed, 0)))
	must(t, d.MakeDir("wal"))
	must(t, d.MakeDir("sums"))
	must(t, d.SyncDir("."))
	for _, name := range slices.Sorted(maps.Keys(files)) {
		must(t, disk.WriteFile(d, name, files[name]))
	}
	return d
}

// soundLog has sealed segments on three timelines, and a held tail that crosses into a new segment.
type soundLog struct {
	files     storedFiles
	stream    *walgen.Stream
	confirmed wal.LSN
}

func makeSoundLog(t testing.TB) soundLog {
	layout := wal.Layout{SystemID: 7, SegmentSize: 2048, PageSize: 256}
	random := rand.New(rand.NewPCG(1, 1))
	stream := walgen.New(layout, 1, 0x10000)
	dir := disk.Dir(t.TempDir())
	grow := func(size wal.LSN) {
		for goal := stream.End() + size; stream.End() < goal; {
			stream.Append(walgen.Commit, walgen.HeaderSize+random.IntN(300), byte(random.Uint32()))
		}
	}
	log, err := buffer.Create(optionsOn(dir), layout, 1, stream.Start, nil)
	must(t, err)
	var feed *buffer.Feed
	var history []byte
	for timeline := uint32(1); timeline <= 3; timeline++ {
		if timeline > 1 {
			history = fmt.Appendf(history, "%d\t%s\treason\n", timeline-1, stream.End())
			must(t, log.Fork(timeline, map[uint32][]byte{timeline: history}))
			stream = stream.Promote(timeline, stream.End())
		}
		grow(1000)
		stream.Append(walgen.Switch, walgen.HeaderSize, 0)
		grow(3000)
		feed, err = log.Follow()
		must(t, err)
		must(t, feed.Flushed(feed.Start(), stream.Range(feed.Start(), stream.End())))
	}
	confirmed := stream.End()
	grow(1500)
	must(t, feed.Early(confirmed, stream.Range(confirmed, stream.End())))

	log.Flush(func() {})
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	var running sync.WaitGroup
	running.Go(func() { _ = log.Run(ctx, func() {}) }) // Close reports a failure
	isSealed := func() bool { return log.State().Sealed >= layout.SegmentStart(confirmed) }
	for !isSealed() && ctx.Err() == nil {
		time.Sleep(time.Millisecond)
	}
	cancel()
	running.Wait()
	must(t, log.Close())
	if !isSealed() {
		t.Fatalf("the segments below %s were not sealed in time: %+v", confirmed, log.State())
	}
	return soundLog{readFiles(t, dir, ".", "wal", "sums"), stream, confirmed}
}

// serve fails the test if a log gives out a wrong byte. It returns the state, and how many pages were refused.
func (s soundLog) serve(t testing.TB, fsys disk.FS) (state buffer.State, refused int, err error) {
	log, err := buffer.Open(optionsOn(fsys))
	if err != nil {
		return state, 0, err
	}
	defer log.Close()
	state = log.State()
	page := wal.LSN(s.stream.Layout.PageSize)
	if state.Confirmed > max(s.confirmed, s.stream.Layout.SegmentStart(s.stream.End())) {
		t.Fatalf("%s is confirmed, and only %s was", state.Confirmed, s.confirmed)
	}
	reader := log.NewReader(buffer.ReaderOptions{Timeline: 3, Start: state.Oldest})
	defer reader.Close()
	for at := state.Oldest; at < state.Confirmed; at += page {
		p := make([]byte, min(page, state.Confirmed-at))
		if err := reader.Read(p, at); disk.IsDamage(err) {
			refused++
		} else if err != nil || !s.stream.Matches(p, at) {
			t.Fatalf("the page at %s is served wrongly: %v", at, err)
		}
	}
	return state, refused, nil
}

func (s soundLog) repair(fsys disk.FS) (report string, err error) {
	_, err = buffer.Repair(optionsOn(fsys), buffer.RepairOptions{
		Aside:  disk.NewAside(fsys, "set-aside", "repair"),
		Report: func(damage error, outcome string) { report += fmt.Sprintln(damage, outcome) },
		FetchHistory: func(timeline uint32) []byte {
			if timeline < 3 { // these must come from their descendants
				return nil
			}
			return s.files["wal/"+wal.HistoryName(timeline)]
		},
	})
	return report, err
}

// repairAfterPowerLoss cuts the power at some call of a first repair, and returns the reports of both.
func (s soundLog) repairAfterPowerLoss(t testing.TB, d *simdisk.Disk, calls int) string {
	d.Before = func(op simdisk.Op, _ string) error {
		if op != simdisk.Open && op != simdisk.Read {
			calls--
		}
		if calls < 0 {
			return errors.New("no power")
		}
		return nil
	}
	first, _ := s.repair(d)
	d.Before = nil
	d.PowerLoss()
	second, err := s.repair(d)
	must(t, err)
	d.PowerLoss()
	return first + second
}

func requireNothingDeleted(t testing.TB, before storedFiles, d *simdisk.Disk) {
	dirs := []string{".", "wal", "sums"}
	for _, dir := range []string{"set-aside/repair-1", "set-aside/repair-2"} {
		dirs = append(dirs, dir, dir+"/wal", dir+"/sums")
	}
	after := slices.Collect(maps.Values(readFiles(t, d, dirs...)))
	for name, content := range before {
		isSegment := wal.IsSegmentName(strings.TrimSuffix(path.Base(name), wal.PartialSuffix))
		spare := isSegment && len(content)-bytes.Count(content, []byte{0}) <= 1
		if !spare && !slices.ContainsFunc(after, func(kept []byte) bool { return bytes.Equal(kept, content) }) {
			t.Fatalf("%s is no longer anywhere", name)
		}
	}
}

func TestRepairOfEachFile(t *testing.T) {
	t.Parallel()
	s := makeSoundLog(t)
	if report, err := s.repair(s.files.onDisk(t, 0)); report != "" || err != nil {
		t.Fatalf("a sound log gives %q, %v", report, err)
	}
	layout := s.stream.Layout
	random := rand.New(rand.NewPCG(2, 2))
	for _, name := range slices.Sorted(maps.Keys(s.files)) {
		_, start, _ := layout.ParseSegmentName(strings.TrimSuffix(path.Base(name), wal.PartialSuffix))
		isSegment := start != 0 && path.Dir(name) == "wal"
		if start > s.confirmed {
			continue // its loss looks like a crash
		}
		for _, harm := range []string{"missing", "truncated", "flipped"} {
			files := maps.Clone(s.files)
			offset := random.IntN(min(len(s.files[name]), 900))
			files[name] = bytes.Clone(files[name])
			switch harm {
			case "missing":
				delete(files, name)
			case "truncated":
				files[name] = files[name][:offset]
			default:
				files[name][offset] ^= 0x10
			}
			t.Run(name+" "+harm, func(t *testing.T) {
				if _, _, err := s.serve(t, files.onDisk(t, 0)); err != nil && !disk.IsDamage(err) {
					t.Fatalf("Open does not call it damage: %v", err)
				}
				for _, calls := range []int{1000, random.IntN(30)} {
					d := files.onDisk(t, uint64(calls))
					report := s.repairAfterPowerLoss(t, d, calls)
					if calls == 1000 && !strings.Contains(report, strings.TrimSuffix(name, wal.PartialSuffix)) {
						t.Fatalf("the report does not name it:\n%s", report)
					}
					requireNothingDeleted(t, files, d)
					if isSegment && !strings.HasSuffix(name, wal.PartialSuffix) {
						must(t, disk.WriteFile(d, name, s.files[name])) // the operator's good copy
					}
					if report, err := s.repair(d); report != "" || err != nil {
						t.Fatalf("another repair gives %q, %v", report, err)
					}
					state, refused, err := s.serve(t, d)
					must(t, err)
					whole := state.Received == s.stream.End() || strings.HasSuffix(name, wal.PartialSuffix)
					inPlace := state.Timeline == 3 && state.Oldest == s.stream.Start
					if refused > 0 || !inPlace || state.Confirmed < layout.SegmentStart(s.confirmed) || !whole {
						t.Fatalf("after power loss at call %d, %d pages are refused and the log is %+v",
							calls, refused, state)
					}
				}
			})
		}
	}
}

func TestRepairKeepsAFenceAndTakesACopyOfTheLastSegment(t *testing.T) {
	t.Parallel()
	s := makeSoundLog(t)
	d := s.files.onDisk(t, 0)
	log, err := buffer.Open(optionsOn(d))
	must(t, err)
	must(t, log.Fence(3))
	released, err := log.Release()
	must(t, err)
	must(t, log.Close())
	name := "wal/" + s.stream.Layout.SegmentName(3, s.confirmed)
	must(t, disk.WriteFile(d, name+wal.PartialSuffix, []byte("junk")))

	lost := readFiles(t, d, ".", "wal", "sums").onDisk(t, 0)
	report, err := s.repair(lost)
	must(t, err)
	state, _, err := s.serve(t, lost)
	if err != nil || !state.Fenced || !strings.Contains(report, "that a handover released") {
		t.Errorf("without a copy: %+v, %v, after\n%s", state, err, report)
	}

	must(t, disk.WriteFile(d, name, s.files[name+wal.PartialSuffix]))
	report, err = s.repair(d)
	must(t, err)
	state, _, err = s.serve(t, d)
	if err != nil || !state.Fenced || state.Confirmed != s.confirmed || state.Released != released {
		t.Errorf("with a copy: %+v, %v, after\n%s", state, err, report)
	}
}

// FuzzStoredState damages two files, or gives one content that passes its checksum.
func FuzzStoredState(f *testing.F) {
	s := makeSoundLog(f)
	names := slices.Sorted(maps.Keys(s.files))
	f.Add(uint8(0), uint16(30), uint8(0), uint8(1), uint16(40), uint8(0), false)
	f.Add(uint8(1), uint16(34), uint8(1), uint8(9), uint16(400), uint8(255), true)
	f.Add(uint8(3), uint16(0), uint8(255), uint8(14), uint16(700), uint8(8), false)
	f.Fuzz(func(t *testing.T,
		file1 uint8, offset1 uint16, flip1, file2 uint8, offset2 uint16, flip2 uint8, forge bool,
	) {
		files := maps.Clone(s.files)
		harm := func(name string, offset uint16, flip byte) {
			content := bytes.Clone(files[name])
			if len(content) == 0 || flip == 255 {
				delete(files, name)
			} else if at := int(offset) % len(content); flip == 0 {
				files[name] = content[:at]
			} else {
				content[at] ^= flip
				files[name] = content
			}
		}
		first := names[int(file1)%len(names)]
		harm(first, offset1, flip1)
		if _, body, found := bytes.Cut(files[first], []byte("\n")); forge && found {
			const format = "walproxy 1 "
			sum := disk.Checksum(disk.Checksum(0, []byte(format)), body)
			files[first] = fmt.Appendf(nil, "%s%08x\n%s", format, sum, body)
		}
		harm(names[int(file2)%len(names)], offset2, flip2)

		if forge { // what it says cannot be known to be wrong, so it must only be survived
			if log, err := buffer.Open(optionsOn(files.onDisk(t, 0))); err == nil {
				log.Close()
			}
			_, _ = s.repair(files.onDisk(t, 0))
			return
		}
		if _, _, err := s.serve(t, files.onDisk(t, 0)); err != nil && !disk.IsDamage(err) {
			t.Fatalf("Open does not call it damage: %v", err)
		}
		d := files.onDisk(t, 0)
		report, err := s.repair(d)
		if err == nil {
			_, _, err = s.serve(t, d)
		}
		if err != nil {
			t.Fatalf("%v, after\n%s", err, report)
		}
	})
}

// The catalog says that there is a log, so it must stay for as long as any other file does.
func TestRepairSetsTheCatalogAsideLast(t *testing.T) {
	t.Parallel()
	s := makeSoundLog(t)
	d := storedFiles{"catalog": s.files["catalog"], "mark": []byte("junk")}.onDisk(t, 0)
	refusal := errors.New("the mark cannot be moved")
	d.Before = func(op simdisk.Op, name string) error {
		if op == simdisk.Rename && name == "mark" {
			return refusal
		}
		return nil
	}
	if _, err := s.repair(d); !errors.Is(err, refusal) || d.Stored("catalog") == nil {
		t.Fatalf("got %v, and the catalog is %q", err, d.Stored("catalog"))
	}
}
