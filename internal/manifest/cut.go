package manifest

import (
	"bytes"
	"slices"
)

// halfWritten reports whether text looks like a copy of old that stopped in the
// middle of a line, or in the middle of a manifest that others followed. Whole
// manifests, or whole lines of the last one, are what people delete.
// starts has the lines on which old's manifests begin.
func halfWritten(text, old []byte, starts []int) bool {
	lost, isPrefix := bytes.CutPrefix(old, text)
	if !isPrefix {
		return false
	}
	line := 1 + countLines(text)
	if !bytes.HasSuffix(text, []byte("\n")) {
		var rest []byte
		if rest, lost, _ = bytes.Cut(lost, []byte("\n")); len(bytes.TrimSpace(rest)) > 0 {
			return true
		}
		line++
	}
	next := slices.IndexFunc(starts, func(start int) bool { return start >= line })
	for content := range bytes.Lines(lost) {
		if next < 0 || line == starts[next] {
			break
		}
		if content = bytes.TrimLeft(content, " \t\n-."); len(content) > 0 && content[0] != '#' {
			return true
		}
		line++
	}
	return false
}
