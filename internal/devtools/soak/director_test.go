//go:build soak

package soak

import (
	"errors"
	"slices"
	"time"

	"google.golang.org/grpc"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/allocationpb"
)

const (
	waitForCapacity = 30 * time.Second
	// ticketLasts is how long a router keeps a ticket that nobody asks about.
	ticketLasts = time.Minute
	retryAfter  = 500 * time.Millisecond
)

type reply = allocationpb.AllocationResponse

// mayPass reports whether a director tries again after the error.
func mayPass(err error) bool {
	passing := []error{allocator.ErrUnavailable, allocator.ErrOutcomeUnknown, allocator.ErrNoCapacity, allocator.ErrClosed}
	return slices.ContainsFunc(passing, func(target error) bool { return errors.Is(err, target) })
}

func (s *studio) start(m *match) {
	s.matches.Go(func() {
		if server := s.place(m); server != nil {
			s.play(m, server)
		}
	})
}

// place gets the match its server. It returns nil for a match that was called off.
func (s *studio) place(m *match) *reply {
	m.began = time.Now()
	server, err := s.allocate(m, s.anyRouter())
	if errors.Is(err, allocator.ErrPending) {
		s.ledger.count("tickets that waited")
	}
	if errors.Is(err, allocator.ErrPending) && s.callOff(m) {
		return nil
	}
	for err != nil && time.Since(m.began) < patience && sleep(s.Context(), retryAfter) {
		switch {
		case errors.Is(err, allocator.ErrPending):
			var found allocator.Allocation
			router := s.anyRouter()
			found, err = s.clients[router].Find(s.Context(), namespace, m.id)
			if !errors.Is(err, allocator.ErrPending) {
				m.note("Find at router %d: %q, %.200v", router, found.Server.GetGameServerName(), err)
			}
			server = found.Server
		case errors.Is(err, allocator.ErrEnded) && m.room: // a crash has taken the room before its ticket was collected
			s.ledger.count("rooms that ended before they began")
			return nil
		case mayPass(err), errors.Is(err, allocator.ErrNotFound) && s.storeTroubledSince(m.began):
			s.ledger.count("calls sent again")
			if time.Since(m.began) > waitForCapacity {
				m.cluster = "" // by now any will do
			}
			server, err = s.allocate(m, s.anyRouter())
		default:
			s.Errorf("a match was refused: %v", m)
			return nil
		}
	}
	if err != nil {
		s.Errorf("a match never got a server: %v", m)
		return nil
	}
	return server
}

// callOff reports whether the director is done with a match whose ticket waits.
func (s *studio) callOff(m *match) bool {
	switch {
	case m.way == abandonedTicket && time.Until(s.dayEnds) > ticketLasts/2: // a later one would only make the run longer
		s.ledger.count("tickets abandoned")
		return true
	case m.way == cancelledTicket && s.sendRelease(m, nil) == nil:
		s.ledger.count("tickets cancelled")
		return true
	default:
		return false
	}
}

// collect ends the match of a ticket that nobody has asked about, if a router still offers its server.
func (s *studio) collect(m *match) {
	for _, client := range s.clients { // without the store, only one of them knows of it
		found, err := client.Find(s.Context(), namespace, m.id)
		name := found.Server.GetGameServerName()
		if err == nil && m.isOn(s.clusterOf(name).server(name)) {
			s.ledger.count("tickets that outages kept alive")
			m.ending = shutDown
			s.endInGame(m, name)
		}
	}
}

func (s *studio) allocate(m *match, router int) (*reply, error) {
	options := []grpc.CallOption{allocator.WaitForCapacity(waitForCapacity)}
	if m.cluster != "" {
		options = append(options, allocator.InCluster(m.cluster))
	}
	if m.hasKey() {
		options = append(options, allocator.IdempotencyKey(m.id))
	}
	if m.hasTicket() {
		options = append(options, allocator.Async())
	}
	p := s.routers[router].life()
	m.sentTo = append(m.sentTo, p)
	server, err := s.clients[router].Allocate(s.Context(), m.request(), options...)
	m.note("Allocate at router %d: %q, %.200v", router, server.GetGameServerName(), err)
	if p.killed.Load() {
		s.ledger.count("calls cut off by a kill")
		m.answerLost = m.answerLost || m.way == plainCall && err != nil || m.hasKey() && s.storeTroubledSince(m.began)
	}
	return server, err
}

// sendHeld takes a server whose reply dies with the router. Only a search by another router can find it.
func (s *studio) sendHeld(m *match, router int) {
	m.way = heldCall
	m.room = false
	m.cluster = "stock"
	m.ending = shutDown
	m.began = time.Now()
	if server, err := s.allocate(m, router); err == nil { // a fault cut its connection first
		s.play(m, server)
	}
}

// play runs a match on its server, and ends it.
func (s *studio) play(m *match, server *reply) {
	name := server.GetGameServerName()
	s.ledger.recordServed(m, name)
	sleep(s.Context(), m.length)
	if m.hasKey() && m.repeats {
		if second := s.repeat(m, name); second != "" {
			m.ending = shutDown // the key no longer says which is meant
			s.endInGame(m, second)
		}
	}
	if m.ending == released {
		s.release(m, server)
		return
	}
	if !s.endInGame(m, name) || m.room {
		return
	}

	// A director that is late must not harm the server's next match.
	sleep(s.Context(), m.length/2)
	client := s.clients[s.anyRouter()]
	if found, err := client.Find(s.Context(), namespace, m.id); err == nil && !found.Unconfirmed && found.Server.GetGameServerName() == name {
		s.Errorf("a match that is over is still found: %v", m)
	}
	_ = s.sendRelease(m, server)
	s.ledger.count("late releases")
}

func (s *studio) sendRelease(m *match, server *reply) error {
	ref := allocator.ByReply(server)
	if m.hasKey() {
		ref = allocator.ByKey(namespace, m.id)
	}
	router := s.anyRouter()
	err := s.clients[router].Release(s.Context(), ref)
	m.note("Release at router %d: %.200v", router, err)
	return err
}

// repeat sends the key again, and returns the second server that it got, if any.
func (s *studio) repeat(m *match, name string) (second string) {
	again, err := s.allocate(m, s.anyRouter())
	switch {
	case err == nil && again.GetGameServerName() == name:
		s.ledger.count("repeats that got their server")
		return ""
	case s.storeTroubledSince(m.began):
		s.ledger.count("repeats that failed or got another, without the store")
	case !mayPass(err) && !s.ledger.hasCrashed(name):
		s.Errorf("a repeat did not get its server: %v", m)
	}
	return again.GetGameServerName()
}

// isUntouched checks that a match still has its server, unless the game of another room has crashed that.
func (s *studio) isUntouched(m *match, name string) bool {
	gs := s.clusterOf(name).server(name)
	if s.ledger.hasCrashed(name) {
		return false
	}
	if !m.isOn(gs) {
		s.Errorf("a running match was touched, and its server is now %+v: %v", gs, m)
		return false
	}
	return true
}

// endInGame ends a match with no router's help, and reports whether it was still running.
func (s *studio) endInGame(m *match, name string) bool {
	if !s.isUntouched(m, name) {
		return false
	}
	s.ledger.recordEnd(m, name)
	m.note("the game on %s ends it", name)
	if m.room && m.ending != crashed {
		s.clusterOf(name).leave(name, m.id)
	} else {
		s.clusterOf(name).end(name, m.ending)
	}
	return true
}

// release ends a match through a router. If that only seems to succeed, the accounts will show it.
func (s *studio) release(m *match, server *reply) {
	name := server.GetGameServerName()
	if !s.isUntouched(m, name) {
		return
	}
	err := allocator.ErrUnavailable
	tries := 0
	for ; mayPass(err) && time.Since(m.began) < patience; tries++ {
		time.Sleep(time.Duration(min(tries, 1)) * retryAfter)
		err = s.sendRelease(m, server)
	}
	if err == nil {
		s.ledger.recordEnd(m, name)
		return
	}
	// Agones' allocator can give back no room, and can hide a server.
	isStock := s.clusterOf(name) == s.stock
	isAllowed := isStock && (m.room && errors.Is(err, allocator.ErrShared) || errors.Is(err, allocator.ErrNotFound))
	if !m.isOn(s.clusterOf(name).server(name)) && (tries > 1 || s.ledger.hasCrashed(name)) {
		return // an earlier try took effect
	}
	if !isAllowed && !s.storeTroubledSince(m.began) {
		s.Errorf("a release was refused: %v", m)
	}
	s.ledger.count("releases refused")
	m.ending = shutDown
	s.endInGame(m, name)
}
