package manifest

import (
	"cmp"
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

// LeftOutError is the problem of a manifest that has no good version to stand in for it.
type LeftOutError struct {
	Namespace, Name string
	error
}

func (e *LeftOutError) Unwrap() error { return e.error }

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
	watcher.Follow(ctx, func(files []poll.File) {
		state := all.load(files)
		watcher.AwaitSteady = errors.Is(state.Stale, errHalfWritten)
		update(state)
	})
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
	files := make(map[string]*file[T], len(polled))
	good := make(map[identity]T, len(c.good))
	defined := make(map[identity]string, len(c.good))
	var faults []error
	for _, latest := range polled {
		f := cmp.Or(c.files[latest.Path], &file[T]{})
		files[latest.Path] = f
		if err := f.refresh(latest, c.read); err != nil {
			faults = append(faults, err)
			if len(f.entries) > 0 {
				err = fmt.Errorf("%w (its last good contents stay in force)", err)
			}
			state.Problems = append(state.Problems, err)
		}
		for _, e := range f.entries {
			value, usable, problem := c.usableVersion(e, defined)
			if usable {
				good[e.id] = value
				state.Values = append(state.Values, value)
			}
			if problem != nil {
				state.Problems = append(state.Problems, problem)
			}
		}
	}
	c.files = files
	c.good = good
	state.Stale = errors.Join(faults...)
	return state
}

// usableVersion decides what an entry contributes, given where the ones before it were defined.
func (c *collection[T]) usableVersion(e entry[T], defined map[identity]string) (value T, usable bool, problem error) {
	first, repeated := defined[e.id]
	if repeated && e.id.name != "" {
		return value, false, fmt.Errorf("%s: metadata.name: is already taken in this namespace, at %s", e.described, first)
	}
	defined[e.id] = e.place
	if e.fault == nil {
		return e.value, true, nil
	}
	if last, found := c.good[e.id]; found {
		return last, true, fmt.Errorf("%w (its last good version stays in force)", e.fault)
	}
	return value, false, &LeftOutError{Namespace: e.id.namespace, Name: e.id.name, error: e.fault}
}
