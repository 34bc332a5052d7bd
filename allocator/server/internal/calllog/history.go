package calllog

import (
	"slices"
	"sync"
)

// history is the latest entries that fit in a number of bytes.
type history struct {
	maxBytes int

	mu      sync.Mutex
	entries []entry // oldest first
	bytes   int
}

func (h *history) add(e entry) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.entries = append(h.entries, e)
	h.bytes += e.bytes
	for h.bytes > h.maxBytes {
		h.bytes -= h.entries[0].bytes
		h.entries[0] = entry{}
		h.entries = h.entries[1:]
	}
}

// newestFirst returns a copy, so that calls need not wait for its reader.
func (h *history) newestFirst() []entry {
	h.mu.Lock()
	entries := slices.Clone(h.entries)
	h.mu.Unlock()
	slices.Reverse(entries)
	return entries
}
