package disk

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"path"
)

// Format is the version of everything stored in a data directory.
const Format = 1

// TempSuffix marks a file that is not complete and may be removed at start.
const TempSuffix = ".tmp"

// maxSmallFile bounds what is read whole.
const maxSmallFile = 16 << 20

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Checksum continues a CRC-32C.
func Checksum(sum uint32, p []byte) uint32 { return crc32.Update(sum, castagnoli, p) }

// DamageError names a stored file that is missing or not what was written.
type DamageError struct {
	Path, Reason string
}

func (e *DamageError) Error() string { return fmt.Sprintf("%s is damaged: %s", e.Path, e.Reason) }

// Damaged returns a DamageError for a file.
func Damaged(fsys FS, name, format string, args ...any) error {
	return &DamageError{fsys.Path(name), fmt.Sprintf(format, args...)}
}

// IsDamage reports whether err is a DamageError.
func IsDamage(err error) bool {
	var damage *DamageError
	return errors.As(err, &damage)
}

// OpenRequired is Open for a file whose absence is damage.
func OpenRequired(fsys FS, name string, mode Mode) (File, error) {
	file, err := fsys.Open(name, mode)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, Damaged(fsys, name, "the file is missing")
	}
	return file, err
}

// EncodeRecord returns a line with the format version and a checksum, then
// value as JSON, padded with spaces to at least size bytes.
func EncodeRecord(value any, size int) ([]byte, error) {
	body, err := json.Marshal(value)
	if err != nil {
		return nil, err
	}
	padding := max(0, size-len(recordHeader(Format, nil))-len(body)-1)
	body = append(append(body, bytes.Repeat([]byte{' '}, padding)...), '\n')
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
	if _, err := fmt.Sscanf(string(header), "walproxy %d", &format); err != nil || !bytes.Equal(header, recordHeader(format, body)) {
		return Damaged(fsys, name, "it fails its checksum")
	}
	if format != Format {
		return fmt.Errorf("%s has format version %d, and this walproxy reads version %d: use the release that wrote it or a later one",
			fsys.Path(name), format, Format)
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

// ReadFile returns all of a small file that must exist.
func ReadFile(fsys FS, name string) ([]byte, error) {
	file, err := OpenRequired(fsys, name, Read)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	size, err := file.Size()
	if err != nil {
		return nil, err
	}
	if size > maxSmallFile {
		return nil, Damaged(fsys, name, "it has %d bytes, far more than was written", size)
	}
	content := make([]byte, size)
	_, err = io.ReadFull(io.NewSectionReader(file, 0, size), content)
	return content, err
}

// WriteFile replaces a file atomically and durably.
func WriteFile(fsys FS, name string, content []byte) error {
	return Replace(fsys, name, func(file File) error {
		_, err := file.WriteAt(content, 0)
		return err
	})
}

// Replace is WriteFile for content that fill writes.
func Replace(fsys FS, name string, fill func(File) error) error {
	temp := name + TempSuffix
	file, err := fsys.Open(temp, Create)
	if err != nil {
		return err
	}
	if err = fill(file); err == nil {
		err = file.Sync()
	}
	if err = errors.Join(err, file.Close()); err == nil {
		err = fsys.Rename(temp, name)
	}
	if err != nil {
		_ = fsys.Remove(temp) // gives back the space; a leftover does no harm
		return err
	}
	return fsys.SyncDir(path.Dir(name))
}
