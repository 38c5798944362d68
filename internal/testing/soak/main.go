// Command soak runs real servers under a checked workload while it kills
// processes, breaks links, cuts power and promotes standbys. It fails unless
// every commit that returned survives on every server.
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

// promotionOdds is how many rounds there are to each promotion, on average.
const promotionOdds = 8

type soak struct {
	*cluster
	ledger *ledger
	random *rand.Rand
	broken []*testbed.Link
	counts map[string]int
}

func main() {
	duration := flag.Duration("duration", 20*time.Minute, "how long to keep causing faults")
	seed := flag.Uint64("seed", 0, "chooses the faults, though not how they race with the workload; 0 picks one")
	power := flag.Bool("power-loss", os.Geteuid() == 0, "also cut power, which takes root and loop devices")
	flag.Parse()
	if *seed == 0 {
		*seed = 1 + rand.Uint64N(1e9)
	}

	succeeded := testbed.Run(func(bed *testbed.Bed) {
		fmt.Printf("PostgreSQL %d for %v, seed %d, power loss %t\n", bed.Version(), *duration, *seed, *power)
		s := &soak{
			cluster: startCluster(bed, *power),
			random:  rand.New(rand.NewPCG(*seed, 0)),
			counts:  map[string]int{},
		}
		s.ledger = startLedger(s.nodes)
		defer s.printCounts()
		defer s.ledger.stop()
		s.run(*duration)
	})
	if !succeeded {
		fmt.Printf("FAILED with seed %d; TESTBED_KEEP=1 keeps the logs and data\n", *seed)
		os.Exit(1)
	}
	fmt.Println("Every commit that returned is on every server.")
}

func (s *soak) run(duration time.Duration) {
	for began := time.Now(); time.Since(began) < duration; {
		s.awaitCommits()
		s.checkHealth()
		s.pause(2 * time.Second)
		if s.random.IntN(promotionOdds) == 0 {
			s.promote()
		} else {
			s.disturb()
		}
	}
	s.awaitCommits()
	s.ledger.stop()
	s.compareServers()
	s.checkHealth()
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
	for _, proxy := range s.proxies() {
		fmt.Printf("%7d retractions on the %s proxy\n", retractions(proxy), proxy.Name)
	}
}
