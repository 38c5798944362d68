package wal

// FindOverwrite returns the index in p, the WAL at a position, of the first
// byte by which a page abandons the record before it, or len(p).
func (l Layout) FindOverwrite(p []byte, at LSN) int {
	const flagsOffset = 2
	for i := int((flagsOffset - at) & LSN(l.PageSize-1)); i < len(p); i += int(l.PageSize) {
		if p[i]&pageOverwrites != 0 {
			return i
		}
	}
	return len(p)
}
