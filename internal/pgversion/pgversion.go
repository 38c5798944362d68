// Package pgversion is the one table of what differs between PostgreSQL's major versions.
//
// To add a version, compare these headers of its source with the last version's:
// xlog_internal.h, xlogrecord.h, pg_control.h and xact.h. Then run the tests against it.
package pgversion

import (
	"fmt"
	"strconv"
	"strings"
)

// Version is what walproxy needs to know of one major version.
type Version struct {
	Major int

	// PageMagic opens every page of WAL.
	PageMagic uint16
	// PageFlags are all that a page may have, and PageOverwrites is the one that abandons the record before it.
	PageFlags, PageOverwrites uint16
	// ImageApplied and ImageCompressed are flags of a page's image in a record.
	ImageApplied, ImageCompressed byte

	// ReadsSlots is set if it has READ_REPLICATION_SLOT.
	ReadsSlots bool
	// WideTimeline is set if IDENTIFY_SYSTEM's timeline is an int8.
	WideTimeline bool
	// LimitsAlterSystem is set if it has allow_alter_system.
	LimitsAlterSystem bool
	// HasFailoverSlots is set if it has failover slots and synchronized_standby_slots.
	HasFailoverSlots bool
	// TimesWALInStatIO is set if pg_stat_io has the WAL's flush times, and pg_stat_wal no longer.
	TimesWALInStatIO bool
}

// changes has what each version changed in the one before it.
var changes = []func(*Version){
	func(v *Version) {
		v.Major, v.PageMagic = 14, 0xD10D
		v.PageFlags, v.PageOverwrites = 0xF, 0x8
		v.ImageApplied, v.ImageCompressed = 0x04, 0x02
	},
	func(v *Version) {
		v.Major, v.PageMagic = 15, 0xD110
		v.ImageApplied, v.ImageCompressed = 0x02, 0x1C
		v.ReadsSlots = true
	},
	func(v *Version) {
		v.Major, v.PageMagic = 16, 0xD113
		v.WideTimeline = true
	},
	func(v *Version) {
		v.Major, v.PageMagic = 17, 0xD116
		v.LimitsAlterSystem = true
		v.HasFailoverSlots = true
	},
	func(v *Version) {
		v.Major, v.PageMagic = 18, 0xD118
		v.TimesWALInStatIO = true
	},
	func(v *Version) { // from its source, before its release; the magic may still rise
		v.Major, v.PageMagic = 19, 0xD120
		v.PageFlags, v.PageOverwrites = 0x7, 0x4
	},
}

var table = func() (versions []Version) {
	var version Version
	for _, change := range changes {
		change(&version)
		versions = append(versions, version)
	}
	return versions
}()

// The ends of the table.
var (
	Oldest = table[0]
	Newest = table[len(table)-1]
)

// Of returns a major version, or the nearest in the table.
func Of(major int) Version {
	return table[min(max(major, Oldest.Major), Newest.Major)-Oldest.Major]
}

// OfMagic returns the version that wrote a page, or the nearest in the table.
// The magic rises while a version is developed, so one between two releases is the later one's.
func OfMagic(magic uint16) Version {
	for _, version := range table {
		if magic <= version.PageMagic {
			return version
		}
	}
	return Newest
}

// Major reads a server_version such as "18.1 (Debian 18.1-1)" or "19beta2". It is zero for anything else.
func Major(serverVersion string) int {
	rest := strings.TrimLeft(serverVersion, "0123456789")
	major, _ := strconv.Atoi(strings.TrimSuffix(serverVersion, rest))
	return major
}

// Named is Of for a server_version.
func Named(serverVersion string) Version { return Of(Major(serverVersion)) }

// Check says what is at stake if a major version is not in the table.
func Check(major int) error {
	if Of(major).Major == major {
		return nil
	}
	return fmt.Errorf("PostgreSQL %d is not a version that this walproxy knows, which are %d to %d; "+
		"if its WAL differs from %d's, commits may stop or a failover may lose some",
		major, Oldest.Major, Newest.Major, Of(major).Major)
}
