// Package poll follows files and folders by reading them again and again.
// Notifications would miss network file systems, and the symlink swap with
// which Kubernetes updates a mounted ConfigMap or Secret.
package poll

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"time"
)

// Interval is the time between two looks. A change arrives within two of them.
const Interval = 500 * time.Millisecond

const (
	// maxHeldLooks is how many looks a file that keeps changing may hold up the others.
	maxHeldLooks = 4
	// steadyLooks is how many further looks find a file unchanged within 5 s of a write.
	steadyLooks = 9
)

// File is a file's contents. With Err set, Data is what it last held, if
// anything. A folder that cannot be listed is a File with Err, followed by the
// files that it last held.
type File struct {
	Path string
	Data []byte
	Err  error
	// Steady means that Data has not changed for about 5 s.
	Steady bool

	stamp     stamp
	sameLooks int // how many looks in a row have found Data unchanged
}

func (f File) equal(other File) bool {
	return f.Path == other.Path && bytes.Equal(f.Data, other.Data) && fmt.Sprint(f.Err) == fmt.Sprint(other.Err)
}

// Watcher follows a set of files. Call Read, then Follow.
type Watcher struct {
	// Paths are files and folders. One that is missing is a File with Err.
	Paths []string
	// Match picks a folder's files by name. Dot-files and editors' backups are
	// always left out.
	Match func(name string) bool
	// Depth is how many levels of subfolders to enter.
	Depth int
	// AwaitSteady counts a file's turning Steady as a change. Follow's callback may set it.
	AwaitSteady bool

	delivered []File
}

// Read returns the files as they are now, in the order of Paths and then by name.
func (w *Watcher) Read() []File {
	w.delivered = w.look(nil)
	return w.delivered
}

// Follow calls changed with all the files whenever they differ from those last
// delivered, until ctx ends. It waits for two looks in a row to agree, so that
// a write under way is not taken for the result.
func (w *Watcher) Follow(ctx context.Context, changed func([]File)) {
	previous := w.delivered
	busyLooks := 0 // in a row, that differed from the one before
	for nextTick(ctx) {
		current := w.look(previous)
		settled := current
		switch {
		case slices.EqualFunc(current, previous, File.equal):
			busyLooks = 0
		case busyLooks < maxHeldLooks:
			busyLooks++
			settled = w.delivered
		default:
			settled = w.withoutChanging(current, previous)
		}
		previous = current
		if !slices.EqualFunc(settled, w.delivered, w.isKnown) {
			w.delivered = settled
			changed(settled)
		}
	}
}

func (w *Watcher) isKnown(file, delivered File) bool {
	turnedSteady := file.Steady && !delivered.Steady
	if w.AwaitSteady && turnedSteady {
		return false
	}
	return file.equal(delivered)
}

// withoutChanging returns current, with the files that are still changing or
// have only just gone as they were last delivered.
func (w *Watcher) withoutChanging(current, previous []File) []File {
	now := byPath(current)
	before := byPath(previous)
	delivered := byPath(w.delivered)
	var files []File
	for _, file := range current {
		if file.equal(before[file.Path]) {
			files = append(files, file)
		} else if old, ok := delivered[file.Path]; ok {
			files = append(files, old)
		}
	}
	for _, old := range w.delivered {
		justGone := now[old.Path].Path == "" && before[old.Path].Path != ""
		if justGone {
			files = append(files, old)
		}
	}
	return files
}

// nextTick waits for a multiple of Interval on the wall clock, so that all
// watchers see one edit together.
func nextTick(ctx context.Context) bool {
	select {
	case <-ctx.Done():
	case <-time.After(time.Until(time.Now().Truncate(Interval).Add(Interval))):
	}
	return ctx.Err() == nil
}

func byPath(files []File) map[string]File {
	index := make(map[string]File, len(files))
	for _, file := range files {
		index[file.Path] = file
	}
	return index
}
