package wal

import "hash/crc32"

// ShutdownReach is how much WAL EndsInShutdown needs: about twice a checkpoint record, and a page header.
const ShutdownReach = 320

// EndsInShutdown reports whether the last record of tail, the WAL up to end, is a
// shutdown checkpoint. It changes tail. It looks backwards, so that the commit
// path need not scan every record.
func (l Layout) EndsInShutdown(tail []byte, end LSN) bool {
	tail = l.dropPageHeaders(tail, end-LSN(len(tail)))
	for length := recordHeaderSize; length <= len(tail); length += 8 {
		record := Record{Head: tail[len(tail)-length:]}
		size := le.Uint32(record.Head)
		if size < recordHeaderSize || align(LSN(size)) != LSN(length) || !record.IsShutdown() {
			continue
		}
		if passesChecksum(crc32.Checksum(record.Head[recordHeaderSize:size], castagnoli), record.Head) {
			return true
		}
	}
	return false
}

// dropPageHeaders works in place on p, the WAL at a position.
func (l Layout) dropPageHeaders(p []byte, at LSN) []byte {
	kept := p[:0]
	for len(p) > 0 {
		page := l.PageStart(at)
		offset := int(at - page)
		piece := p[:min(len(p), int(l.PageSize)-offset)]
		header := min(len(piece), max(0, l.headerSize(page)-offset))
		kept = append(kept, piece[header:]...)
		p = p[len(piece):]
		at += LSN(len(piece))
	}
	return kept
}
