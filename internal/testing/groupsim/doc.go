// Package groupsim simulates three proxies under ANY 2 and three servers, from a
// seed. It has only tests, and no goroutines, sockets or disks.
//
// Every decision is the product's own: packages ballot, lineage, quorum and
// handover/plan make them. The simulation stands in for the code that carries
// them out, and names that code beside each step. Package buffer has its own
// simulation, of one log and its disk.
//
// A history is random steps and faults, followed by a repair of the network and
// one last failover. It fails if
//
//   - a commit that returned is missing from the heir of a later handover;
//   - a deposed primary commits;
//   - a proxy counts commits as lost, since every handover here is lossless;
//   - the last failover is refused although it is safe, or no commit returns after it.
package groupsim
