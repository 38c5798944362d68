package wal

// Page magics by major version of PostgreSQL.
const magic14, magic15, magic16, magic17, magic18 = 0xD10D, 0xD110, 0xD113, 0xD116, 0xD118

// MajorVersion returns the version of PostgreSQL that wrote a page, or zero if it is unknown.
func MajorVersion(header []byte) int {
	if len(header) < 2 {
		return 0
	}
	return map[uint16]int{magic14: 14, magic15: 15, magic16: 16, magic17: 17, magic18: 18}[le.Uint16(header)]
}

// StatesPosition reports whether a page's header names the place where it lies.
// Zeros and the old pages of a recycled segment do not.
func StatesPosition(header []byte, page LSN) bool {
	return len(header) >= shortHeaderSize && LSN(le.Uint64(header[8:])) == page
}
