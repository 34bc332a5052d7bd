package poll

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// MaxSize is the size in bytes past which a file is refused.
const MaxSize = 64 << 20

const (
	// A file up to smallSize is read at every look.
	smallSize = 64 << 10
	// A larger one is read this often under one time stamp, which outlasts the
	// coarsest file system clock (2 s), and then trusted to be unchanged.
	confirmations = 5
)

var errTooLarge = fmt.Errorf("is larger than %d MiB", MaxSize>>20)

// stamp is what the file system said of a file, and how many reads it held for.
type stamp struct {
	info  fs.FileInfo
	reads int
}

func (s stamp) matches(info fs.FileInfo) bool {
	return s.info != nil && os.SameFile(s.info, info) && s.info.Size() == info.Size() && s.info.ModTime().Equal(info.ModTime())
}

// scan is one look at all the paths.
type scan struct {
	*Watcher
	previous map[string]File
	seen     map[string]bool
	files    []File
}

func (w *Watcher) look(previous []File) []File {
	s := scan{Watcher: w, previous: byPath(previous), seen: map[string]bool{}}
	for _, path := range w.Paths {
		if path == "" { // Clean would turn it into the working folder
			s.fail(`""`, fs.ErrNotExist)
			continue
		}
		path = filepath.Clean(path)
		info, err := os.Stat(path)
		switch {
		case err != nil:
			s.fail(path, err)
		case info.IsDir():
			s.folder(path, w.Depth)
		case !info.Mode().IsRegular(): // a pipe would block, and cannot be read twice
			s.fail(path, errors.New("is not a regular file or a folder"))
		default:
			s.file(path, info)
		}
	}
	return s.files
}

func (s *scan) folder(path string, depth int) {
	entries, err := os.ReadDir(path)
	if err != nil {
		s.fail(path, err)
		return
	}
	for _, entry := range entries {
		name := entry.Name()
		wanted := s.Match == nil || s.Match(name)
		if isClutter(name) || !wanted && depth == 0 {
			continue
		}
		child := filepath.Join(path, name)
		info, err := os.Stat(child)
		switch {
		case errors.Is(err, fs.ErrNotExist): // just deleted, or a link to a key that was
		case err != nil:
			s.fail(child, err)
		case info.IsDir() && depth > 0:
			s.folder(child, depth-1)
		case info.Mode().IsRegular() && wanted:
			s.file(child, info)
		}
	}
}

// isClutter reports whether name is hidden, an editor's backup or the file system's own.
func isClutter(name string) bool {
	return strings.IndexAny(name, ".#~") == 0 || strings.HasSuffix(name, "~") || name == "lost+found"
}

func (s *scan) file(path string, info fs.FileInfo) {
	old := s.previous[path]
	file := File{Path: path, Data: old.Data, stamp: stamp{info: info}}
	if old.stamp.matches(info) {
		file.stamp.reads = old.stamp.reads
	}
	data := old.Data
	if file.stamp.reads < confirmations || info.Size() <= smallSize {
		var err error
		data, err = readFile(path, info.Size())
		if err != nil {
			s.add(s.failed(path, err))
			return
		}
		file.stamp.reads++
	}
	// Unchanged data keeps its one copy, which later comparisons know by its address.
	if bytes.Equal(data, old.Data) {
		file.sameLooks = old.sameLooks + 1
	} else {
		file.Data = data
	}
	file.Steady = file.sameLooks >= steadyLooks
	s.add(file)
}

// fail records an error for path, which may have been a folder, and carries
// over the files that were under it.
func (s *scan) fail(path string, err error) {
	s.add(s.failed(path, err))
	for _, old := range s.delivered {
		if old.Data != nil && strings.HasPrefix(old.Path, path+string(filepath.Separator)) {
			s.add(old)
		}
	}
}

func (s *scan) failed(path string, err error) File {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	return File{Path: path, Data: s.previous[path].Data, Err: fmt.Errorf("%s: %w", path, err)}
}

// add leaves out a file that two paths lead to.
func (s *scan) add(file File) {
	if !s.seen[file.Path] {
		s.seen[file.Path] = true
		s.files = append(s.files, file)
	}
}

func readFile(path string, size int64) ([]byte, error) {
	if size > MaxSize {
		return nil, errTooLarge
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data := bytes.NewBuffer(make([]byte, 0, size+bytes.MinRead))
	if _, err := data.ReadFrom(io.LimitReader(file, MaxSize+1)); err != nil {
		return nil, err
	}
	if data.Len() > MaxSize {
		return nil, errTooLarge
	}
	return data.Bytes(), nil
}
