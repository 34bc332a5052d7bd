package certdir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// File is a file to write.
type File struct {
	Path string
	Data []byte
	// Private makes it readable by its owner alone.
	Private bool
}

// Write writes the files in order. Without replace it writes none if one exists,
// and the error is fs.ErrExist.
func Write(replace bool, files ...File) error {
	for _, file := range files {
		info, err := os.Lstat(file.Path)
		switch {
		case err != nil: // it is new, or writing it will say what is wrong
		case !replace:
			return fmt.Errorf("%s: %w", file.Path, fs.ErrExist)
		case !info.Mode().IsRegular():
			return fmt.Errorf("%s: is not a regular file, so it is not replaced", file.Path)
		}
	}
	for _, file := range files {
		if err := file.write(); err != nil {
			return fmt.Errorf("writing %s: %w", file.Path, err)
		}
	}
	return nil
}

// write renames a dot-file into place, so that a running server never reads half of it.
func (f File) write() error {
	if err := os.MkdirAll(filepath.Dir(f.Path), 0o755); err != nil {
		return err
	}
	draft, err := os.CreateTemp(filepath.Dir(f.Path), ".allocctl-*") // private from the start
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name())
	_, err = draft.Write(f.Data)
	if err == nil && !f.Private {
		err = draft.Chmod(0o644)
	}
	if err := errors.Join(err, draft.Sync(), draft.Close()); err != nil {
		return err
	}
	return os.Rename(draft.Name(), f.Path)
}
