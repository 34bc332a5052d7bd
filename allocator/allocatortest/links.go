package allocatortest

import (
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"
)

// links is the set of a cluster's open connections.
type links struct {
	// silence is nil while bytes move. The channel is closed when they do again.
	silence atomic.Pointer[chan struct{}]

	mu       sync.Mutex
	open     map[*link]struct{}
	refusing bool
}

func newLinks() *links { return &links{open: map[*link]struct{}{}} }

func (s *links) setSilent(silent bool) {
	if silent {
		s.silence.CompareAndSwap(nil, new(make(chan struct{})))
	} else if ended := s.silence.Swap(nil); ended != nil {
		close(*ended)
	}
}

// refuse cuts the open links, and those that a listener had already accepted.
func (s *links) refuse(refusing bool) {
	s.mu.Lock()
	s.refusing = refusing
	s.mu.Unlock()
	if refusing {
		s.cut()
	}
}

func (s *links) cut() {
	s.mu.Lock()
	open := slices.Collect(maps.Keys(s.open))
	s.mu.Unlock()
	for _, l := range open {
		l.Close()
	}
}

func (s *links) count() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.open)
}

func (s *links) add(l *link) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.refusing {
		s.open[l] = struct{}{}
	}
	return !s.refusing
}

// remove reports whether l was still open.
func (s *links) remove(l *link) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, open := s.open[l]
	delete(s.open, l)
	return open
}

// linkListener makes a link of each connection that it accepts.
type linkListener struct {
	net.Listener
	links *links
}

func (ll linkListener) Accept() (net.Conn, error) {
	for {
		conn, err := ll.Listener.Accept()
		if err != nil {
			return nil, err
		}
		if l := (&link{Conn: conn, links: ll.links, closed: make(chan struct{})}); ll.links.add(l) {
			return l, nil
		}
		conn.Close()
	}
}
