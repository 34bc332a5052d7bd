package allocatortest

import (
	"maps"
	"slices"
	"sync"
)

// connSet is a cluster's open connections.
type connSet struct {
	silence gate

	mu       sync.Mutex
	open     map[*conn]struct{}
	refusing bool
}

func newConnSet() *connSet { return &connSet{open: map[*conn]struct{}{}} }

// refuse cuts the open connections, and those that a listener had already accepted.
func (s *connSet) refuse(refusing bool) {
	s.mu.Lock()
	s.refusing = refusing
	s.mu.Unlock()
	if refusing {
		s.cut()
	}
}

func (s *connSet) cut() {
	for _, c := range s.list() {
		c.Close()
	}
}

func (s *connSet) list() []*conn {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.open))
}

// add reports whether c was accepted.
func (s *connSet) add(c *conn) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.refusing {
		return false
	}
	s.open[c] = struct{}{}
	return true
}

// remove reports whether c was still open.
func (s *connSet) remove(c *conn) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, open := s.open[c]
	delete(s.open, c)
	return open
}
