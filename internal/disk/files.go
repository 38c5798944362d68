package disk

import (
	"errors"
	"io"
	"io/fs"
	"path"
	"slices"
)

// TempSuffix marks a file that is not complete and may be removed at start.
const TempSuffix = ".tmp"

// maxSmallFile bounds what is read whole. The largest are the slots' files, of up to 512 bytes an entry.
const maxSmallFile = 256 << 20

// OpenRequired is Open for a file whose absence is damage.
func OpenRequired(fsys FS, name string, mode Mode) (File, error) {
	file, err := fsys.Open(name, mode)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, Damaged(fsys, name, "the file is missing")
	}
	return file, err
}

// Exists reports whether a file is there to be read.
func Exists(fsys FS, name string) (bool, error) {
	file, err := fsys.Open(name, Read)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	file.Close()
	return true, nil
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
	return Replace(fsys, name, writing(content))
}

func writing(content []byte) (fill func(File) error) {
	return func(file File) error {
		_, err := file.WriteAt(content, 0)
		return err
	}
}

// Replace is WriteFile for content that fill writes.
func Replace(fsys FS, name string, fill func(File) error) error {
	return replace(fsys, name, Create, fill)
}

// ReplaceUsing is Replace in the space of a spare file in the same directory, all of which fill must overwrite.
func ReplaceUsing(fsys FS, name, spare string, fill func(File) error) error {
	if err := fsys.Rename(spare, name+TempSuffix); err != nil {
		return err
	}
	// After a power loss, the spare's name must not lead to the new content.
	if err := fsys.SyncDir(path.Dir(name)); err != nil {
		return err
	}
	return replace(fsys, name, Write, fill)
}

func replace(fsys FS, name string, mode Mode, fill func(File) error) error {
	temp := name + TempSuffix
	file, err := fsys.Open(temp, mode)
	if err != nil {
		return err
	}
	err = fillAndClose(file, fill)
	if err == nil {
		err = fsys.Rename(temp, name)
	}
	if err != nil {
		_ = fsys.Remove(temp) // gives back the space; a leftover does no harm
		return err
	}
	return fsys.SyncDir(path.Dir(name))
}

// fillAndClose flushes what fill wrote, and closes the file whatever happens.
func fillAndClose(file File, fill func(File) error) error {
	err := fill(file)
	if err == nil {
		err = file.Sync()
	}
	closeErr := file.Close()
	return errors.Join(err, closeErr)
}

// Move durably gives a file a name in another directory, which it makes if need
// be. The old name may return after a power loss, until its directory is flushed.
func Move(fsys FS, from, to string) error {
	if err := MakeDirs(fsys, path.Dir(to)); err != nil {
		return err
	}
	if err := fsys.Rename(from, to); err != nil {
		return err
	}
	return fsys.SyncDir(path.Dir(to))
}

// MakeDirs makes a directory and those above it, and then flushes the name of each.
func MakeDirs(fsys FS, deepest string) error {
	var dirs []string
	for dir := deepest; dir != path.Dir(dir); dir = path.Dir(dir) {
		dirs = append(dirs, dir)
	}
	slices.Reverse(dirs)
	for _, dir := range dirs {
		if err := fsys.MakeDir(dir); err != nil {
			return err
		}
	}
	for _, dir := range dirs {
		if err := fsys.SyncDir(path.Dir(dir)); err != nil {
			return err
		}
	}
	return nil
}
