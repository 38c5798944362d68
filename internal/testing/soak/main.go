// Command soak runs real servers and a group of three proxies under a checked
// workload while it kills processes, breaks links, cuts power, replaces disks,
// misleads the tap and promotes standbys. It fails unless every commit that returned
// survives on every server, every handover succeeds, and no proxy reports a loss.
package main

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"time"

	"github.com/walproxy/walproxy/internal/testing/testbed"
)

type soak struct {
	*cluster
	round
	ledger    *ledger
	handovers *handovers
	random    *rand.Rand
	counts    map[string]int
	// heldCommits counts those that were only in held tails as a failover began.
	heldCommits int
}

// A round begins and ends with everything well.
type round struct {
	broken []*testbed.Link
	// replaced is the proxy that has lost its disk, if any.
	replaced *member
	// mayOvershoot is set by a handover that did without some of a proxy's WAL, which its clients may have.
	mayOvershoot bool
	// logged is the length of each server's log as the round began.
	logged map[*testbed.Process]int
}

// A schedule says what the rounds are, and when they end.
type schedule struct {
	duration      time.Duration
	handovers     int
	handoverShare float64
}

func main() {
	var plan schedule
	flag.DurationVar(&plan.duration, "duration", 20*time.Minute, "how long to keep causing faults")
	flag.IntVar(&plan.handovers, "handovers", 0, "end after this many handovers, however long that takes")
	flag.Float64Var(&plan.handoverShare, "handover-share", 0.25, "the share of rounds that are handovers")
	seed := flag.Uint64("seed", 0, "chooses the faults, though not how they race with the workload; 0 picks one")
	power := flag.Bool("power-loss", os.Geteuid() == 0, "also cut power, which takes root and loop devices")
	ahead := flag.Bool("ahead", true, "run the proxies with upstream.acknowledge: ahead")
	flag.Parse()
	if *seed == 0 {
		*seed = 1 + rand.Uint64N(1e9)
	}

	succeeded := testbed.Run(func(bed *testbed.Bed) {
		fmt.Printf("PostgreSQL %d, seed %d, power loss %t, ahead %t\n", bed.Version(), *seed, *power, *ahead)
		s := &soak{
			cluster: startCluster(bed, *power, *ahead),
			random:  rand.New(rand.NewPCG(*seed, 0)),
			counts:  map[string]int{},
		}
		s.handovers = newHandovers(s.cluster)
		s.ledger = startLedger(s.nodes)
		defer s.printCounts()
		defer s.ledger.stop()
		s.run(plan)
	})
	if !succeeded {
		fmt.Printf("FAILED with seed %d; TESTBED_KEEP=1 keeps the logs and data\n", *seed)
		os.Exit(1)
	}
	fmt.Println("Every commit that returned is on every server.")
}

func (s *soak) run(plan schedule) {
	s.settle()
	for began := time.Now(); !plan.isOver(time.Since(began), s.handovers.count); {
		s.beginRound()
		s.pause(time.Second)
		switch {
		case s.random.Float64() < plan.handoverShare:
			s.failOver()
		case s.random.IntN(12) == 0:
			s.tapATwin()
		case s.random.IntN(5) == 0:
			s.crashWithAHole()
		default:
			s.disturb()
		}
		s.settle()
	}
	s.ledger.stop()
	s.compareServers()
	s.checkHealth()
}

func (plan schedule) isOver(elapsed time.Duration, handovers int) bool {
	if plan.handovers > 0 {
		return handovers >= plan.handovers
	}
	return elapsed >= plan.duration
}

func (s *soak) beginRound() {
	s.round = round{logged: map[*testbed.Process]int{}}
	for _, server := range s.servers() {
		s.logged[server.Process] = len(server.Log())
	}
}

func (s *soak) pause(most time.Duration) { time.Sleep(time.Duration(s.random.Int64N(int64(most)))) }

func (s *soak) note(event string) {
	s.counts[event]++
	fmt.Printf("%s %7d commits  %s\n", time.Now().UTC().Format("15:04:05.000"), s.ledger.count(), event)
}

func (s *soak) printCounts() {
	fmt.Printf("\n%7d commits returned, of %d attempted\n", s.ledger.count(), s.ledger.lastID.Load())
	for _, event := range slices.Sorted(maps.Keys(s.counts)) {
		fmt.Printf("%7d %s\n", s.counts[event], event)
	}
	fmt.Printf("%7d commits returned while no walsender could deliver them\n", s.heldCommits)
	for _, proxy := range s.proxies() {
		fmt.Printf("%7d retractions on %s\n", retractions(proxy), proxy.Name)
	}
	s.handovers.printTimes()
}
