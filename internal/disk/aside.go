package disk

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
)

// Aside keeps files that are about to be changed or removed, in a numbered
// directory of their own that is made when the first one comes.
type Aside struct {
	fs           FS
	parent, name string
	dir          string
	kept         []string
}

// NewAside keeps files in parent/name-N.
func NewAside(fsys FS, parent, name string) *Aside {
	return &Aside{fs: fsys, parent: parent, name: name}
}

// Kept returns the directory and the files' former names.
func (a *Aside) Kept() (dir string, names []string) { return a.fs.Path(a.dir), a.kept }

// Copy durably keeps a file's content. A file that is missing or kept already is passed over.
func (a *Aside) Copy(name string) error {
	if slices.Contains(a.kept, name) {
		return nil
	}
	return a.keep(name, func(from File, to string) error {
		if err := MakeDirs(a.fs, path.Dir(to)); err != nil {
			return err
		}
		return Replace(a.fs, to, func(file File) error {
			_, err := io.Copy(io.NewOffsetWriter(file, 0), io.NewSectionReader(from, 0, 1<<62))
			return err
		})
	})
}

// Move takes a file away, which needs no free space. A missing file is passed over.
func (a *Aside) Move(name string) error {
	return a.keep(name, func(_ File, to string) error {
		if err := Move(a.fs, name, to); err != nil {
			return err
		}
		return a.fs.SyncDir(path.Dir(name))
	})
}

func (a *Aside) keep(name string, store func(from File, to string) error) error {
	from, err := a.fs.Open(name, Read)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	defer from.Close()
	to, err := a.place(name)
	if err == nil {
		err = store(from, to)
	}
	if err != nil {
		return fmt.Errorf("cannot set %s aside: %w", a.fs.Path(name), err)
	}
	a.kept = append(a.kept, name)
	return nil
}

// place returns an unused path for a file.
func (a *Aside) place(name string) (string, error) {
	if a.dir == "" {
		taken, err := a.fs.List(a.parent)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return "", err
		}
		n := 1
		for slices.Contains(taken, fmt.Sprint(a.name, "-", n)) {
			n++
		}
		a.dir = fmt.Sprint(a.parent, "/", a.name, "-", n)
	}
	to := a.dir + "/" + name
	for i, kept := range a.kept {
		if kept == name {
			to = fmt.Sprint(a.dir, "/", name, ".", i+1)
		}
	}
	return to, nil
}
