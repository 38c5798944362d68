package disk

import (
	"bytes"
	"encoding/json"
	"fmt"
	"hash/crc32"
)

// Format is the version of everything stored in a data directory.
const Format = 1

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Checksum continues a CRC-32C.
func Checksum(sum uint32, p []byte) uint32 { return crc32.Update(sum, castagnoli, p) }

// EncodeRecord returns a line with the format version and a checksum, then
// value as JSON, padded with spaces to at least size bytes.
func EncodeRecord(value any, size int) ([]byte, error) {
	body, err := json.Marshal(value)
	if err != nil {
		return nil, err
	}
	padding := max(0, size-len(recordHeader(Format, nil))-len(body)-1)
	body = append(body, bytes.Repeat([]byte{' '}, padding)...)
	body = append(body, '\n')
	return append(recordHeader(Format, body), body...), nil
}

// recordHeader sums the version too, so that damage to it does not pass for a newer release.
func recordHeader(format int, body []byte) []byte {
	header := fmt.Appendf(nil, "walproxy %d ", format)
	return fmt.Appendf(header, "%08x\n", Checksum(Checksum(0, header), body))
}

// ReadRecord decodes a file written from EncodeRecord into value.
func ReadRecord(fsys FS, name string, value any) error {
	content, err := ReadFile(fsys, name)
	if err != nil {
		return err
	}
	split := bytes.IndexByte(content, '\n') + 1
	header, body := content[:split], content[split:]
	var format int
	_, err = fmt.Sscanf(string(header), "walproxy %d", &format)
	if err != nil || !bytes.Equal(header, recordHeader(format, body)) {
		return Damaged(fsys, name, "it fails its checksum")
	}
	if format != Format {
		return fmt.Errorf("%s has format version %d, and this walproxy reads version %d: "+
			"use the release that wrote it or a later one", fsys.Path(name), format, Format)
	}
	if err := json.Unmarshal(body, value); err != nil {
		return Damaged(fsys, name, "%v", err)
	}
	return nil
}

// WriteRecord stores value with WriteFile.
func WriteRecord(fsys FS, name string, value any) error {
	content, err := EncodeRecord(value, 0)
	if err != nil {
		return err
	}
	return WriteFile(fsys, name, content)
}
