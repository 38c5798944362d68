package main

// mutant is the log without one rule. docs/architecture.md names each beside its rule.
type mutant struct {
	name string
	// file is in buffer/, and killer is the test of that package that must fail.
	file, killer string
	// rule must stand in the file exactly once.
	rule, without string
}

const simulation = "TestSimulation"

var mutants = []mutant{
	// Guarantee 3: an acknowledged record survives.
	{
		name: "mark-min", file: "positions.go", killer: simulation,
		rule:    "if p.durable < p.confirmed {",
		without: "if false {",
	},
	{
		name: "segment-end", file: "positions.go", killer: simulation,
		rule:    "p.layout.NextSegment(p.mark) - 1",
		without: "p.layout.NextSegment(p.mark)",
	},
	{
		name: "keep", file: "recover.go", killer: simulation,
		rule:    "if m.Anchor > m.LSN ||",
		without: "if trusted == m.LSN ||",
	},
	{
		name: "recovery-rewrite", file: "recover.go", killer: simulation,
		rule:    "return l.writeFile(iostat.Recovery, file, p, l.layout.Offset(at))",
		without: "return nil",
	},
	{
		name: "recovery-sync", file: "recover.go", killer: simulation,
		rule:    "return l.syncFile(iostat.Recovery, file)",
		without: "return nil",
	},
	{
		name: "scrub", file: "recover.go", killer: simulation,
		rule:    "used := int64(to - l.layout.SegmentStart(from))",
		without: "used := l.layout.SegmentSize",
	},
	{
		name: "failed-flush", file: "segment.go", killer: simulation,
		rule:    "return l.fail(err)",
		without: "return err",
	},
	{
		name: "shared-descriptor", file: "segment.go", killer: simulation,
		rule:    "return s.lanes[lane]",
		without: "return s.writer",
	},

	// Guarantee 4: confirmed bytes never change.
	{
		name: "retract", file: "feed.go", killer: simulation,
		rule:    `l.retract(same, "the upstream flushed other bytes")`,
		without: "error(nil)",
	},
	{
		name: "erase-first", file: "write.go", killer: simulation,
		rule:    "l.syncFile(iostat.Writer, s.writer)",
		without: "error(nil)",
	},
	{
		name: "void-flush", file: "positions.go", killer: simulation,
		rule:    "if t.epoch == p.epoch {",
		without: "if t.to <= p.received {",
	},
	{
		name: "void-read", file: "write.go", killer: simulation,
		rule:    "l.cutReaders(at)",
		without: "",
	},
	{
		name: "tap-compare", file: "write.go", killer: simulation,
		rule:    "same, err := l.firstDifference(data[:overlap-at], at)",
		without: "same, err := overlap, error(nil)",
	},
	{
		name: "tap-start", file: "tapfeed.go", killer: "TestATapMayNotSkipPartOfTheHeldTail",
		rule:    "at > max(h.next, told)",
		without: "at > max(h.next, told, p.received)",
	},
	{
		name: "tap-close", file: "tapfeed.go", killer: "TestARetractionClosesTheTap",
		rule:    "if h.epoch != p.epoch {",
		without: "if false {",
	},
	{
		name: "resend", file: "feed.go", killer: simulation,
		rule:    "start := l.layout.SegmentStart(p.confirmed)",
		without: "start := p.confirmed",
	},
	{
		name: "history-compare", file: "proof.go", killer: simulation,
		rule:    "if !f.log.isFiller(same) {",
		without: "if false {",
	},
	{
		name: "proof", file: "feed.go", killer: simulation,
		rule:    "!f.proven() || ",
		without: "",
	},
	{
		name: "proof-match", file: "proof.go", killer: simulation,
		rule:    "matched := f.confirmed >= f.mustMatch",
		without: "matched := true",
	},
	{
		name: "proof-wait", file: "proof.go", killer: "TestAtASegmentsEndAFeedIsProvenByItsFirstMessage",
		rule:    "linked := f.tookMessage ||",
		without: "linked := true ||",
	},
	{
		name: "proof-link", file: "proof.go", killer: "TestAtASegmentsEndTheNextRecordMustFollowOn",
		rule:    "if f.link == nil ||",
		without: "if true ||",
	},
	{
		name: "fork-mark", file: "fork.go", killer: simulation,
		rule:    "if err := l.storeMark(m); err != nil {",
		without: "l.stored = m\nif err := error(nil); err != nil {",
	},
	{
		name: "fork-cut", file: "fork.go", killer: simulation,
		rule:    "l.cutReaders(at)",
		without: "",
	},
}
