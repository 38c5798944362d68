package main

import (
	"os"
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
	// As a standby it streams from source, over toSource.
	source   *member
	toSource *testbed.Link
}

// A member is a proxy of the group.
type member struct {
	*testbed.Proxy
	disk testbed.VolatileDisk
	// links carry its connections to each node.
	links map[*node]*testbed.Link
}

// cluster is three nodes, of which one is the primary, a group of three proxies
// under ANY 2, and a second region. Each node has a proxy of its own to stream
// from, and the last proxy does without the tap.
//
//	               ┌─ p1 ─┬─ a
//	               │      └─ far ── remote
//	primary, tap ──┼─ p2 ─── b
//	               └─ p3 ─── c
type cluster struct {
	bed       *testbed.Bed
	powerLoss bool
	ahead     bool
	nodes     []*node
	primary   *node
	tap       *testbed.Tap
	members   []*member
	far       *testbed.Proxy
	remote    *testbed.Postgres

	tapLink, farLink *testbed.Link
}

// Small segments and limits keep every server recycling WAL.
var serverSettings = testbed.Settings{
	"synchronous_standby_names":   "ANY 2 (p1, p2, p3)",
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

func startCluster(bed *testbed.Bed, powerLoss, ahead bool) *cluster {
	c := &cluster{bed: bed, powerLoss: powerLoss, ahead: ahead}
	for _, name := range []string{"a", "b", "c"} {
		n := &node{disk: c.newDisk(name, serverFlush)}
		n.Postgres = bed.Primary(name, testbed.Initdb("--wal-segsize=1"), testbed.On(n.disk.Disk),
			testbed.SetAll(serverSettings), testbed.Stopped())
		c.nodes = append(c.nodes, n)
	}
	c.primary = c.nodes[0]
	c.primary.Start()
	c.tap = bed.Tap("tap", c.primary.Postgres)
	c.tapLink = bed.Link(c.tap, 0)
	c.startGroup()

	for i, n := range c.nodes {
		n.source = c.members[i]
		n.toSource = bed.Link(n.source, 0)
		n.Settings["primary_conninfo"] = testbed.Conninfo(n.toSource)
		n.Settings["primary_slot_name"] = n.Name
		if n != c.primary {
			c.rebuild(n.Postgres, n.source.Proxy)
		}
	}
	c.primary.SQL(createLedger) // the new proxies acknowledge it once every node answers them

	c.farLink = bed.Link(c.farSource(), 20*time.Millisecond)
	c.far = bed.Proxy("far", c.farLink, testbed.SetAll(proxySettings), c.acknowledge(),
		testbed.Set("upstream.compression", "zstd"))
	c.remote = bed.Standby("remote", c.far, testbed.SetAll(serverSettings),
		testbed.Args("--slot=remote"), testbed.Set("primary_slot_name", "remote"))
	return c
}

func (c *cluster) startGroup() {
	c.members = []*member{
		c.newMember("p1", testbed.WithTap(c.tapLink)),
		c.newMember("p2", testbed.WithTap(c.tapLink)),
		c.newMember("p3"),
	}
	var group []testbed.Endpoint
	for _, m := range c.members {
		group = append(group, m)
	}
	for _, m := range c.members {
		m.Settings["group.conninfo"] = testbed.MultiHostConninfo(group)
		m.Launch()
	}
	for _, m := range c.members {
		m.WaitReady()
	}
}

func (c *cluster) newMember(name string, options ...testbed.Option) *member {
	m := &member{disk: c.newDisk(name, proxyFlush), links: map[*node]*testbed.Link{}}
	var hosts []testbed.Endpoint
	for _, n := range c.nodes {
		m.links[n] = c.bed.Link(n, 0)
		hosts = append(hosts, m.links[n])
	}
	options = append(options, testbed.SetAll(proxySettings), c.acknowledge(), testbed.On(m.disk.Disk),
		testbed.Stopped(), testbed.Set("upstream.conninfo", testbed.MultiHostConninfo(hosts)))
	m.Proxy = c.bed.Proxy(name, c.primary, options...)
	return m
}

func (c *cluster) acknowledge() testbed.Option {
	if c.ahead {
		return testbed.Ahead()
	}
	return testbed.Set("upstream.acknowledge", "confirmed")
}

func (c *cluster) newDisk(name string, flush time.Duration) testbed.VolatileDisk {
	if !c.powerLoss {
		return testbed.VolatileDisk{Disk: c.bed.Disk(name, flush)}
	}
	disk := c.bed.VolatileDisk(name, diskMegabytes)
	disk.SetFlushDelay(flush)
	return disk
}

func (c *cluster) farSource() *member { return c.members[0] }

// tapped are the members that use the tap. They make a quorum.
func (c *cluster) tapped() []*member { return c.members[:2] }

// pointTap has the tap read a server's pg_wal.
func (c *cluster) pointTap(server *testbed.Postgres) {
	if c.tap.Settings["wal_dir"] == server.WALDir() {
		return
	}
	c.tap.Settings["wal_dir"] = server.WALDir()
	if c.tap.Running() {
		c.tap.Restart()
	}
}

// rebuild clones a server again, as a standby of source.
func (c *cluster) rebuild(server *testbed.Postgres, source *testbed.Proxy) {
	server.Kill()
	c.dropSlot(source, server.Name)
	server.Reclone(source, testbed.Args("--slot="+server.Name))
}

func (c *cluster) dropSlot(proxy *testbed.Proxy, name string) {
	if proxy.Status().Slot(name).Name == "" {
		return
	}
	client := c.bed.Connect(proxy)
	defer client.Close()
	client.Row("DROP_REPLICATION_SLOT %s WAIT", name)
}

// erase kills a proxy, and leaves it no data_dir.
func (c *cluster) erase(proxy *testbed.Proxy) {
	proxy.Kill()
	c.bed.Must(os.RemoveAll(proxy.DataDir))
}

func (c *cluster) proxies() []*testbed.Proxy {
	var proxies []*testbed.Proxy
	for _, m := range c.members {
		proxies = append(proxies, m.Proxy)
	}
	return append(proxies, c.far)
}

func (c *cluster) servers() []*testbed.Postgres {
	servers := []*testbed.Postgres{c.remote}
	for _, n := range c.nodes {
		servers = append(servers, n.Postgres)
	}
	return servers
}

func (c *cluster) processes() []*testbed.Process {
	processes := []*testbed.Process{c.tap.Process}
	for _, proxy := range c.proxies() {
		processes = append(processes, proxy.Process)
	}
	for _, server := range c.servers() {
		processes = append(processes, server.Process)
	}
	return processes
}
