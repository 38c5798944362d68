package test

import (
	"testing"
	"time"

	"github.com/walproxy/walproxy/internal/testing/testbed"
)

// BenchmarkPatroniGaps measures the longest time without a commit, in three switchovers and after a leader is killed.
func BenchmarkPatroniGaps(b *testing.B) {
	b.Run("alone", func(b *testing.B) { measureGaps(b, false) })
	b.Run("attached", func(b *testing.B) { measureGaps(b, true) })
}

func measureGaps(b *testing.B, attached bool) {
	c := newPatroniCluster(testbed.New(b))
	c.dynamic["ttl"] = 20 // the least that Patroni takes
	c.dynamic["retry_timeout"] = 5
	leader, heir, third := c.newMember("db1", nil), c.newMember("db2", nil), c.newMember("db3", nil)
	c.startMembers(leader, heir, third)
	if attached {
		c.newProxies(c.members...)
		c.startProxies()
		c.attach()
	}
	load := c.roam()
	load.waitForMore(100)

	var switchovers []time.Duration
	for range 3 {
		load.takeLongestGap()
		c.switchOver(leader, heir)
		load.waitForMore(100)
		switchovers = append(switchovers, load.takeLongestGap().Round(10*time.Millisecond))
		leader, heir = heir, leader
		heir.waitUntilStandby()
		third.waitUntilStandby()
	}
	leader.crash()
	leader = c.awaitPrimary(heir, third)
	load.waitForMore(100)
	b.Logf("switchovers: %v, kill: %v, commits lost: %d of %d",
		switchovers, load.takeLongestGap().Round(10*time.Millisecond), load.missingFrom(leader), load.total())
}
