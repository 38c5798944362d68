package main

import (
	"time"

	"github.com/walproxy/walproxy/internal/testing/testbed"
)

const (
	// Flushes take long enough that a fault often finds WAL in the held tail.
	serverFlush   = 5 * time.Millisecond
	proxyFlush    = 2 * time.Millisecond
	diskMegabytes = 1024
)

// A node is a server that can be promoted.
type node struct {
	*testbed.Postgres
	disk testbed.VolatileDisk
	// fromProxy carries the proxy's connections to it, and toProxy its own as a standby.
	fromProxy, toProxy *testbed.Link
}

// cluster is three nodes, of which one is the primary, and a second region:
//
//	primary, tap ── near ── two standbys
//	                 └───── far ── remote
type cluster struct {
	bed       *testbed.Bed
	powerLoss bool
	nodes     []*node
	primary   *node
	tap       *testbed.Tap
	near, far *testbed.Proxy
	remote    *testbed.Postgres

	nearDisk         testbed.VolatileDisk
	tapLink, farLink *testbed.Link
}

// Small segments and limits keep every server recycling WAL.
var serverSettings = testbed.Settings{
	"synchronous_standby_names":   "near",
	"hot_standby_feedback":        "on",
	"wal_keep_size":               "16MB",
	"min_wal_size":                "4MB",
	"max_wal_size":                "16MB",
	"wal_sender_timeout":          "3s",
	"wal_receiver_timeout":        "3s",
	"wal_retrieve_retry_interval": "500ms",
}

var proxySettings = testbed.Settings{
	"users":             testbed.Users(testbed.Settings{"admin": true}),
	"slots.auto_create": true,
	"buffer.keep_size":  "8MB",
	"upstream.timeout":  "3s",
	"clients.timeout":   "3s",
}

func startCluster(bed *testbed.Bed, powerLoss bool) *cluster {
	c := &cluster{bed: bed, powerLoss: powerLoss}
	var hosts []testbed.Endpoint
	for _, name := range []string{"a", "b", "c"} {
		n := &node{disk: c.newDisk(name, serverFlush)}
		n.Postgres = bed.Primary(name, testbed.Initdb("--wal-segsize=1"), testbed.On(n.disk.Disk),
			testbed.SetAll(serverSettings), testbed.Stopped())
		n.fromProxy = bed.Link(n, 0)
		c.nodes = append(c.nodes, n)
		hosts = append(hosts, n.fromProxy)
	}
	c.primary = c.nodes[0]
	c.primary.Start()
	c.tap = bed.Tap("tap", c.primary.Postgres)
	c.tapLink = bed.Link(c.tap, 0)
	c.nearDisk = c.newDisk("near", proxyFlush)
	c.near = bed.Proxy("near", c.primary, testbed.SetAll(proxySettings), testbed.On(c.nearDisk.Disk),
		testbed.WithTap(c.tapLink), testbed.Set("upstream.conninfo", testbed.MultiHostConninfo(hosts)))
	c.primary.SQL(createLedger)

	for _, n := range c.nodes {
		n.toProxy = bed.Link(c.near, 0)
		n.Settings["primary_conninfo"] = testbed.Conninfo(n.toProxy)
		n.Settings["primary_slot_name"] = n.Name
		if n != c.primary {
			c.rebuild(n)
		}
	}
	c.farLink = bed.Link(c.near, 20*time.Millisecond)
	c.far = bed.Proxy("far", c.farLink, testbed.SetAll(proxySettings), testbed.Set("upstream.compression", "zstd"))
	c.remote = bed.Standby("remote", c.far, testbed.SetAll(serverSettings),
		testbed.Args("--slot=remote"), testbed.Set("primary_slot_name", "remote"))
	return c
}

func (c *cluster) newDisk(name string, flush time.Duration) testbed.VolatileDisk {
	if !c.powerLoss {
		return testbed.VolatileDisk{Disk: c.bed.Disk(name, flush)}
	}
	disk := c.bed.VolatileDisk(name, diskMegabytes)
	disk.SetFlushDelay(flush)
	return disk
}

func (c *cluster) rebuild(n *node) { n.Reclone(c.near, testbed.Args("--slot="+n.Name)) }

func (c *cluster) proxies() []*testbed.Proxy { return []*testbed.Proxy{c.near, c.far} }

func (c *cluster) servers() []*testbed.Postgres {
	servers := []*testbed.Postgres{c.remote}
	for _, n := range c.nodes {
		servers = append(servers, n.Postgres)
	}
	return servers
}

func (c *cluster) processes() []*testbed.Process {
	processes := []*testbed.Process{c.tap.Process, c.near.Process, c.far.Process}
	for _, server := range c.servers() {
		processes = append(processes, server.Process)
	}
	return processes
}
