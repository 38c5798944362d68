package main

// mutant is the source without one rule. docs/architecture.md names each beside its rule.
type mutant struct {
	name string
	// file is a path in the module, and killer is the test that must fail. That is
	// of the file's package, unless it is the simulation of a group.
	file, killer string
	// rule must stand in the file exactly once.
	rule, without string
}

const (
	simulation      = "TestSimulation"
	groupSimulation = "TestGroup"
)

var mutants = []mutant{
	// Guarantees 1 and 2: the bounds on what is sent and acknowledged.
	{
		name: "read-limit", file: "buffer/reader.go", killer: simulation,
		rule:    "return l.pos.confirmed, false",
		without: "return l.pos.received, false",
	},
	{
		name: "ack-durable", file: "buffer/positions.go", killer: simulation,
		rule:    "min(p.confirmed, p.durable, p.acknowledgeLimit())",
		without: "min(p.confirmed, p.acknowledgeLimit())",
	},

	// A clean shutdown.
	{
		name: "shutdown-hold", file: "proxy/internal/ack/shutdown.go", killer: "TestAShutdownWaitsForTheClients",
		rule:    "next.atMost(end - 1)",
		without: "next.atMost(end)",
	},
	{
		name: "shutdown-commit", file: "proxy/internal/ack/shutdown.go",
		killer:  "TestNoCommitWaitsBehindTheCheckpointThatEndsARecovery",
		rule:    " || own.write > end",
		without: "",
	},

	// Guarantee 3: an acknowledged record survives.
	{
		name: "mark-min", file: "buffer/positions.go", killer: simulation,
		rule:    "if p.durable < p.confirmed {",
		without: "if false {",
	},
	{
		name: "segment-end", file: "buffer/positions.go", killer: simulation,
		rule:    "p.layout.NextSegment(p.mark) - 1",
		without: "p.layout.NextSegment(p.mark)",
	},
	{
		name: "keep", file: "buffer/recover.go", killer: simulation,
		rule:    "if m.Anchor > m.LSN ||",
		without: "if trusted == m.LSN ||",
	},
	{
		name: "recovery-rewrite", file: "buffer/recover.go", killer: simulation,
		rule:    "return l.writeFile(iostat.Recovery, file, p, l.layout.Offset(at))",
		without: "return nil",
	},
	{
		name: "recovery-sync", file: "buffer/recover.go", killer: simulation,
		rule:    "return l.syncFile(iostat.Recovery, file)",
		without: "return nil",
	},
	{
		name: "scrub", file: "buffer/recover.go", killer: simulation,
		rule:    "used := int64(to - l.layout.SegmentStart(from))",
		without: "used := l.layout.SegmentSize",
	},
	{
		name: "failed-flush", file: "buffer/segment.go", killer: simulation,
		rule:    "return l.fail(err)",
		without: "return err",
	},
	{
		name: "shared-descriptor", file: "buffer/segment.go", killer: simulation,
		rule:    "return s.lanes[lane]",
		without: "return s.writer",
	},

	// Guarantee 4: confirmed bytes never change.
	{
		name: "retract", file: "buffer/feed.go", killer: simulation,
		rule:    `f.log.retract(at, "the upstream flushed other bytes")`,
		without: "error(nil)",
	},
	{
		name: "erase-first", file: "buffer/write.go", killer: simulation,
		rule:    "l.syncFile(iostat.Writer, s.writer)",
		without: "error(nil)",
	},
	{
		name: "void-flush", file: "buffer/positions.go", killer: simulation,
		rule:    "if t.epoch == p.epoch {",
		without: "if t.to <= p.received {",
	},
	{
		name: "void-read", file: "buffer/write.go", killer: simulation,
		rule:    "l.cutReaders(at)",
		without: "",
	},
	{
		name: "tap-compare", file: "buffer/write.go", killer: simulation,
		rule:    "same, err := l.firstDifference(data[:overlap-at], at)",
		without: "same, err := overlap, error(nil)",
	},
	{
		name: "tap-start", file: "buffer/tapfeed.go", killer: "TestATapMayNotSkipPartOfTheHeldTail",
		rule:    "at > max(h.next, told)",
		without: "at > max(h.next, told, p.received)",
	},
	{
		name: "tap-close", file: "buffer/tapfeed.go", killer: "TestARetractionClosesTheTap",
		rule:    "if h.epoch != p.epoch {",
		without: "if false {",
	},
	{
		name: "twin-mark", file: "buffer/positions.go", killer: "TestANewTimelineIsAcknowledgedOnlyOnceTheMarkIsOnIt",
		rule:    "if p.mark <= p.forkedAt {",
		without: "if false {",
	},
	{
		name: "resend", file: "buffer/feed.go", killer: simulation,
		rule:    "start := l.layout.SegmentStart(p.confirmed)",
		without: "start := p.confirmed",
	},
	{
		name: "history-compare", file: "buffer/proof.go", killer: simulation,
		rule:    "if !f.log.isFiller(same) {",
		without: "if false {",
	},
	{
		name: "proof", file: "buffer/feed.go", killer: simulation,
		rule:    "!f.proven() || ",
		without: "",
	},
	{
		name: "proof-match", file: "buffer/proof.go", killer: simulation,
		rule:    "matched := f.confirmed >= f.mustMatch",
		without: "matched := true",
	},
	{
		name: "proof-wait", file: "buffer/proof.go", killer: "TestAtASegmentsEndAFeedIsProvenByItsFirstMessage",
		rule:    "linked := f.tookMessage ||",
		without: "linked := true ||",
	},
	{
		name: "proof-link", file: "buffer/proof.go", killer: "TestAtASegmentsEndTheNextRecordMustFollowOn",
		rule:    "if f.link == nil ||",
		without: "if true ||",
	},
	{
		name: "fork-mark", file: "buffer/fork.go", killer: simulation,
		rule:    "if err := l.storeMark(m); err != nil {",
		without: "l.stored = m\nif err := error(nil); err != nil {",
	},
	{
		name: "fork-cut", file: "buffer/fork.go", killer: simulation,
		rule:    "l.cutReaders(at)",
		without: "",
	},
	{
		name: "report-timeline", file: "proxy/internal/fanout/quorum.go", killer: "TestAQuorumCountsNoEarlierTimeline",
		rule:    "c.Timeline == timeline &&",
		without: "c.Timeline <= timeline &&",
	},
	{
		name: "report-recount", file: "proxy/internal/fanout/quorum.go", killer: "TestAQuorumCountsNoEarlierTimeline",
		rule:    "now != set.tally.basis {",
		without: "now.rule != set.tally.basis.rule {",
	},
	{
		name: "report-sent", file: "proxy/internal/fanout/reports.go", killer: "TestCreditStopsAtWhatWasSent",
		rule:    "if reported > limit {",
		without: "if false {",
	},

	// The tap: what it sends is of the primary's present life, from its horizon on.
	{
		name: "horizon-hole", file: "internal/tap/horizon.go", killer: "TestTheHorizonIsPastEveryPageOfItsOwn",
		rule:    "[]wal.LSN{s.layout.NextSegment(begun), begun}",
		without: "[]wal.LSN{begun}",
	},
	{
		name: "newest-reads", file: "internal/tap/reader.go", killer: "TestANewConnectionGetsNoReplacedWAL",
		rule:    "cmp.Compare(b.number, a.number)",
		without: "cmp.Compare(a.number, b.number)",
	},

	// Acknowledging ahead: a primary hears only of its own bytes, and those are kept.
	{
		name: "ahead-tapped", file: "buffer/ahead.go", killer: simulation,
		rule:    "l.feed.ahead = max(l.feed.ahead, end)",
		without: "end = min(p.received, p.acknowledgeLimit())\nl.feed.ahead = max(l.feed.ahead, end)",
	},
	{
		name: "ahead-durable", file: "buffer/feed.go", killer: simulation,
		rule:    "min(f.ahead, l.pos.durable)",
		without: "f.ahead",
	},
	{
		name: "ahead-link", file: "buffer/feed.go", killer: simulation,
		rule:    "l.trust = nil",
		without: "",
	},
	{
		name: "ahead-order", file: "buffer/ahead.go", killer: "TestOnlyALaterTapIsTrusted",
		rule:    "h.feed != nil && h.feed == l.feed",
		without: "l.feed != nil",
	},
	{
		name: "ahead-fresh", file: "buffer/ahead.go", killer: simulation,
		rule:    "end > t.horizon && ",
		without: "",
	},
	{
		name: "ahead-confirmed", file: "buffer/ahead.go", killer: simulation,
		rule:    "t.firstNew = end",
		without: "t.firstNew = t.horizon",
	},
	{
		name: "ahead-early", file: "buffer/ahead.go", killer: "TestATapThatOnlyEchoesTheWalsenderEarnsNoTrust",
		rule:    " && end > p.confirmed",
		without: "",
	},
	{
		name: "ahead-skip", file: "buffer/ahead.go", killer: "TestNothingIsAcknowledgedPastARecordThatASkipLandsIn",
		rule:    "case p.confirmed < t.checkedFrom:",
		without: "case false:",
	},
	{
		name: "ahead-shutdown", file: "buffer/ahead.go", killer: "TestAShutdownWaitsForTheWalsender",
		rule:    "if !record.IsShutdown() {",
		without: "if true {",
	},
	{
		name: "ahead-mark", file: "buffer/ahead.go", killer: "TestATapEarnsTrustStepByStep",
		rule:    "p.mark >= t.firstNew",
		without: "p.confirmed >= t.firstNew",
	},
	{
		name: "ahead-valid", file: "buffer/ahead.go", killer: "TestAnInvalidRecordCostsATapItsTrust",
		rule:    "case !isValid:",
		without: "case !isValid && false:",
	},
	{
		name: "ahead-vouch", file: "buffer/ahead.go", killer: simulation,
		rule:    "p.ahead = max(p.ahead, end)",
		without: "",
	},
	{
		name: "ahead-segment", file: "buffer/ahead.go", killer: simulation,
		rule:    " && end <= p.acknowledgeLimit()",
		without: "",
	},
	{
		name: "ahead-alarm", file: "buffer/feed.go", killer: "TestAContradictionEndsTheConnectionThatWasAcknowledged",
		rule:    "if same < f.ahead {",
		without: "if false {",
	},
	{
		name: "ahead-void", file: "buffer/reader.go", killer: simulation,
		rule:    "r.void.Store(true)",
		without: "",
	},
	{
		name: "ahead-crossing", file: "proxy/internal/fanout/quorum.go", killer: "TestAReportThatCrossesARetraction",
		rule:    "if c.reader.IsVoid() {",
		without: "if false {",
	},
	{
		name: "ahead-recount", file: "proxy/internal/fanout/quorum.go", killer: "TestAReportThatCrossesARetraction",
		rule:    "retractions: state.Retractions}",
		without: "retractions: 0}",
	},

	// Gaps are filled only with the upstream's own history.
	{
		name: "fill-peer", file: "internal/lineage/standin.go", killer: "TestOnlyAProvenProxyStandsInForTheUpstream",
		rule:    "case verdict == Differs:",
		without: "case false:",
	},
	{
		name: "fill-archive", file: "proxy/internal/follow/fillarchive.go",
		killer:  "TestOnlyCheckedWALLeavesTheArchive",
		rule:    "checked := min(scanner.End(), scanner.Pos())",
		without: "checked := scanner.Pos()",
	},

	// A group of proxies: no commit that returned is lost, and no safe failover is refused.
	{
		name: "ballot", file: "internal/lineage/lineage.go", killer: groupSimulation,
		rule:    "case !l.Honours(c.Claim()):",
		without: "case c.Claim() <= l.Spent:",
	},
	{
		name: "newest", file: "internal/handover/plan/proxy.go", killer: groupSimulation,
		rule:    "if other.Followed <= p.Spent {",
		without: "if true {",
	},
	{
		name: "recheck", file: "internal/handover/plan/proxy.go", killer: groupSimulation,
		rule:    "case !now.Fenced() ||",
		without: "case true:\nreturn nil\ncase !now.Fenced() ||",
	},
	{
		name: "learner", file: "internal/ballot/standing.go", killer: groupSimulation,
		rule:    "if s.Fenced() || s.Learning {",
		without: "if s.Fenced() {",
	},
	{
		name: "ask-peers", file: "internal/lineage/learn.go", killer: groupSimulation,
		rule:    "return members > 0 && members >= needed",
		without: "return members >= 0 || needed > 0",
	},
	{
		name: "patroni-list", file: "internal/lineage/learn.go",
		killer:  "TestALearnerDoesNotTakePatronisListForComplete",
		rule:    " && !s.MayLackHeir() {",
		without: " {",
	},
	{
		name: "catch-up", file: "internal/ballot/standing.go", killer: groupSimulation,
		rule:    "s.CatchUp = upstreamEnd",
		without: "s.CatchUp = 0",
	},
	{
		name: "open-promise", file: "internal/lineage/learn.go", killer: groupSimulation,
		rule:    "case peer.Awaits() && s.outranksUpstream(peer.Promise):",
		without: "case false:",
	},
	{
		name: "twin-heir", file: "internal/lineage/lineage.go", killer: groupSimulation,
		rule:    "case l.isDeposedTwin(c):",
		without: "case false:",
	},

	// A log begins again.
	{
		name: "restore-catch-up", file: "buffer/fork.go",
		killer:  "TestAForkBeforeTheOldestWALSurvivesPowerLossAtEveryStep",
		rule:    "if at < switchPoint {",
		without: "if false {",
	},
	{
		name: "restore-count", file: "buffer/loss.go",
		killer:  "TestCommitsThatRetentionRemovedStillCountAsLost",
		rule:    "if at < p.oldest {",
		without: "if false {",
	},
	{
		name: "aside-finish", file: "proxy/internal/store/former.go",
		killer:  "TestSettingALogAsideSurvivesPowerLossAtEveryStep",
		rule:    "Moving:    true,",
		without: "Moving: false,",
	},
	{
		name: "aside-once", file: "proxy/internal/store/former.go",
		killer:  "TestSettingALogAsideSurvivesPowerLossAtEveryStep",
		rule:    "f.Moving = false",
		without: "",
	},
	{
		name: "aside-deposed", file: "internal/lineage/former.go",
		killer:  "TestALogThatWasSetAsideKeepsItsPromises",
		rule:    "err := l.Judge(c, false)",
		without: "var err error",
	},
	{
		name: "aside-promise", file: "internal/lineage/former.go",
		killer:  "TestALogThatWasSetAsideKeepsItsPromises",
		rule:    "Promise: l.Promise, ",
		without: "",
	},
	{
		name: "volume", file: "proxy/retention.go",
		killer:  "TestOnASmallVolumeOnlyTheSlotThatLagsIsGivenUp",
		rule:    "if limits.MaxSize < configured.MaxSize {",
		without: "if false {",
	},
	{
		name: "make-room", file: "buffer/pace.go",
		killer:  "TestAWriterThatOutrunsRunKeepsWithinTheLimit",
		rule:    "if fits && sealingKeepsUp {",
		without: "if fits || sealingKeepsUp {",
	},
	{
		name: "close-durable", file: "buffer/segment.go",
		killer:  "TestABurstKeepsFewFilesOpenAndLosesNothing",
		rule:    "before it is durable.\n\t\tif err := l.flushLane(writerLane); err != nil {",
		without: "before it is durable.\n\t\tif err := error(nil); err != nil {",
	},
}
