package manifest

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"slices"

	"github.com/allocrouter/allocrouter/internal/poll"
)

// errHalfWritten holds a file back until it is steady.
var errHalfWritten = errors.New("it may be half-written, so it takes effect once it has been unchanged for 5 s")

// file is the last good contents of a file, and what is wrong with its latest.
type file[T any] struct {
	good    []byte // as read, so that it is one copy with latest while all is well
	starts  []int  // the lines on which its manifests begin
	entries []entry[T]

	latest []byte
	fault  error
}

// entry is one manifest that the Reader claimed.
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
	hasWaited := latest.Steady && errors.Is(f.fault, errHalfWritten)
	if hasWaited || !bytes.Equal(latest.Data, f.latest) {
		f.latest = latest.Data
		f.fault = f.load(latest, read)
	}
	return f.fault
}

func (f *file[T]) load(latest poll.File, read Reader[T]) error {
	text := Text(latest.Data)
	var entries []entry[T]
	starts, err := decode(latest.Path, text, func(object *Object) {
		value, claimed := read(object)
		if !claimed {
			return
		}
		line := object.At("metadata.name").line
		place := fmt.Sprintf("%s:%d", latest.Path, line)
		entries = append(entries, entry[T]{object.id, place, object.describe(line), value, object.fault})
	})
	switch {
	case err != nil:
		return err
	case len(f.entries) == 0: // there is nothing to lose
	case len(bytes.TrimSpace(text)) == 0: // as a failed command leaves it, when its output was redirected
		return fmt.Errorf("%s: has been emptied; to remove what it held, delete it or comment it out", latest.Path)
	case latest.Steady:
	case len(starts) == 0 && bytes.HasPrefix(Text(f.good), text):
		return fmt.Errorf("%s: has been emptied of manifests: %w", latest.Path, errHalfWritten)
	case f.isCutOff(text):
		return fmt.Errorf("%s: is the start of what it was before: %w", latest.Path, errHalfWritten)
	}
	f.recognize(entries)
	f.good = latest.Data
	f.starts = starts
	f.entries = entries
	return nil
}

// filler is blank lines, comments, and the marks between manifests.
var filler = regexp.MustCompile(`^(?:[\s.-]|#.*)*`)

// isCutOff reports whether text is the file's last good text, stopped in the
// middle of a line or of a manifest that others followed. Whole manifests, or
// whole lines of the last one, are what people delete.
func (f *file[T]) isCutOff(text []byte) bool {
	lost, isPrefix := bytes.CutPrefix(Text(f.good), text)
	if !isPrefix {
		return false
	}
	restOfLine, _, _ := bytes.Cut(lost, []byte("\n"))
	if !bytes.HasSuffix(text, []byte("\n")) && len(bytes.TrimSpace(restOfLine)) > 0 {
		return true
	}
	firstLostLine := 1 + countLines(text) + countLines(filler.Find(lost))
	next, isStart := slices.BinarySearch(f.starts, firstLostLine)
	return !isStart && next < len(f.starts)
}

// recognize tells by its position which manifest a bad one was, when the typo
// is in the very fields that name it.
func (f *file[T]) recognize(entries []entry[T]) {
	if len(entries) != len(f.entries) {
		return
	}
	present := make(map[identity]bool, len(entries))
	for _, e := range entries {
		present[e.id] = true
	}
	for i, e := range entries {
		was := f.entries[i].id
		if e.fault == nil || present[was] {
			continue
		}
		lostName := e.id.name == "" || !word.MatchString(e.id.name)
		lostNamespace := e.id == identity{name: was.name}
		if lostName || lostNamespace {
			entries[i].id = was
		}
	}
}
