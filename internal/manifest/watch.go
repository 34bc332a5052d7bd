package manifest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/allocrouter/allocrouter/internal/poll"
)

// Reader makes a value of an object, or reports that it is of another kind.
type Reader[T any] func(*Object) (value T, claimed bool)

// State is what the files hold, with the last good version of what has gone bad.
type State[T any] struct {
	Values   []T
	Problems []error
	Stale    error
}

// Watch calls update with the values in the files and folders, at once and after
// every change, until ctx ends. It fails if a file cannot be read at the start.
func Watch[T any](ctx context.Context, paths []string, read Reader[T], update func(State[T])) error {
	if len(paths) == 0 {
		return errors.New("no file or folder of manifests was named")
	}
	watcher := poll.Watcher{Paths: paths, Match: isManifest}
	all := collection[T]{read: read}
	state := all.load(watcher.Read())
	if state.Stale != nil {
		return state.Stale
	}
	update(state)
	watcher.Follow(ctx, func(files []poll.File) { update(all.load(files)) })
	return nil
}

func isManifest(name string) bool {
	name = strings.ToLower(name)
	extension := filepath.Ext(name)
	return slices.Contains([]string{".yaml", ".yml", ".json"}, extension) && name != "kustomization"+extension
}

// collection remembers the last good version of each file and of each value.
type collection[T any] struct {
	read  Reader[T]
	files map[string]*file[T]
	good  map[identity]T
}

func (c *collection[T]) load(polled []poll.File) (state State[T]) {
	files, good := make(map[string]*file[T], len(polled)), make(map[identity]T, len(c.good))
	defined := make(map[identity]string, len(c.good))
	var faults []error
	for _, latest := range polled {
		f := c.files[latest.Path]
		if f == nil {
			f = &file[T]{}
		}
		files[latest.Path] = f
		if err := f.refresh(latest, c.read); err != nil {
			faults = append(faults, err)
			if len(f.entries) > 0 {
				err = fmt.Errorf("%w (its last good contents stay in force)", err)
			}
			state.Problems = append(state.Problems, err)
		}
		for _, e := range f.entries {
			value, usable, problem := c.judge(e, defined)
			if usable {
				good[e.id] = value
				state.Values = append(state.Values, value)
			}
			if problem != nil {
				state.Problems = append(state.Problems, problem)
			}
		}
	}
	c.files, c.good = files, good
	state.Stale = errors.Join(faults...)
	return state
}

// judge decides what an entry contributes, given where the ones before it were defined.
func (c *collection[T]) judge(e entry[T], defined map[identity]string) (value T, usable bool, problem error) {
	first, repeated := defined[e.id]
	if repeated && e.id.name != "" {
		return value, false, fmt.Errorf("%s: metadata.name: is already taken in this namespace, at %s", e.described, first)
	}
	defined[e.id] = e.place
	if e.fault == nil {
		return e.value, true, nil
	}
	if value, usable = c.good[e.id]; usable {
		return value, true, fmt.Errorf("%w (its last good version stays in force)", e.fault)
	}
	return value, false, e.fault
}

// file is the last good contents of a file, and the verdict on its latest.
type file[T any] struct {
	text    []byte
	starts  []int
	entries []entry[T]

	latest []byte
	fault  error
}

type entry[T any] struct {
	id               identity
	place, described string
	value            T
	fault            error
}

func (f *file[T]) refresh(latest poll.File, read Reader[T]) error {
	if latest.Err != nil {
		return latest.Err
	}
	if !bytes.Equal(latest.Data, f.latest) {
		f.latest, f.fault = latest.Data, f.parse(latest.Path, Text(latest.Data), read)
	}
	return f.fault
}

func (f *file[T]) parse(path string, text []byte, read Reader[T]) error {
	var entries []entry[T]
	starts, err := decode(path, text, func(object *Object) {
		if value, claimed := read(object); claimed {
			line := object.At("metadata.name").line
			entries = append(entries, entry[T]{object.id, fmt.Sprintf("%s:%d", path, line), object.describe(line), value, object.fault})
		}
	})
	switch blank := bytes.TrimSpace(text); {
	case len(f.entries) > 0 && err == nil && len(starts) == 0 && bytes.HasPrefix(bytes.TrimSpace(f.text), blank):
		return fmt.Errorf("%s: has been emptied; to remove what it held, delete it or comment it out", path)
	case len(f.starts) > 0 && len(blank) > 0 && halfWritten(text, f.text, f.starts):
		return fmt.Errorf("%s:%d: looks half-written: it is the start of what it was before; if that is meant, add a comment at its end", path, 1+countLines(blank))
	case err != nil:
		return err
	}
	f.recognize(entries)
	f.text, f.starts, f.entries = text, starts, entries
	return nil
}

// recognize tells by its position which manifest a bad one was, when the typo
// is in the very fields that name it.
func (f *file[T]) recognize(entries []entry[T]) {
	if len(entries) != len(f.entries) {
		return
	}
	named := make(map[identity]bool, len(entries))
	for _, e := range entries {
		named[e.id] = true
	}
	for i, e := range entries {
		nameless := e.id.name == "" || !word.MatchString(e.id.name)
		if was := f.entries[i].id; e.fault != nil && !named[was] && (nameless || e.id == identity{name: was.name}) {
			entries[i].id = was
		}
	}
}
