package simulation_test

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/allocatortest"
)

// The labels as operators know them. The audit shares no code with the router.
const (
	attemptLabel = "allocrouter/attempt"
	orphanLabel  = "allocrouter/orphan"
)

// history is what a round's callers were told, and what its routers and clusters did.
type history struct {
	mu       sync.Mutex
	start    time.Time
	events   map[string]int
	matches  map[string]*match
	servers  map[string]*server  // by name, which starts with the cluster's
	attempts map[string]*attempt // by id
	orphans  []allocator.Orphan
	tenures  map[string][]*tenure // by the name of a reused server, oldest first

	// lostHistory is when the store lost writes, and splits is when it had two primaries.
	lostHistory, splits []period
	slowStore           []period
	// lastRouterEnd is when a router was last killed or stopped.
	lastRouterEnd time.Time
}

type period struct{ began, ended time.Time }

func (p period) overlaps(other period) bool {
	return !p.began.After(other.ended) && !other.began.After(p.ended)
}

func (p period) widened(by time.Duration) period { return period{p.began.Add(-by), p.ended.Add(by)} }

// match is something that wants one server, room or seat. Its name is its key, if it has one.
type match struct {
	name, fleet   string
	keyed         bool
	request       *allocationpb.AllocationRequest
	waitsToTheEnd bool
	// ticket is set if it waits as one.
	ticket ticketFate
	// isBad is set if no cluster ever serves its request.
	isBad bool
	// joins is the match in reusedFleet that it is a backfill of.
	joins *match

	// gaveBackAt is when a release last took effect in our allocator, which can be after it has failed.
	gaveBackAt time.Time

	calls []*call  // in the order they ended
	asks  []period // of a waiter, its requests to the clusters
}

// span lasts from the start of the match's first call to the end of its last.
func (m *match) span() period {
	span := period{m.calls[0].began, m.calls[len(m.calls)-1].ended}
	for _, c := range m.calls {
		if c.began.Before(span.began) {
			span.began = c.began
		}
	}
	return span
}

// mayHaveEnded reports whether release can have ended what another call of the match gave out.
func (m *match) mayHaveEnded(release, gave *call) bool {
	asked := m.askedAt(gave)
	landedLate := release.err != nil && m.gaveBackAt.After(asked)
	return release.mayHaveReleased() && (!release.ended.Before(asked) || landedLate)
}

// askedAt is when the first call began whose answer c shared. A router's callers who have one key share one answer.
func (m *match) askedAt(c *call) time.Time {
	asked := c.began
	for _, first := range m.calls {
		shared := c.kind == allocateCall && first.kind == allocateCall && first.process == c.process && first.ended.Equal(c.ended)
		if shared && first.began.Before(asked) {
			asked = first.began
		}
	}
	return asked
}

type callKind string

const (
	allocateCall callKind = "Allocate"
	findCall     callKind = "Find"
	releaseCall  callKind = "Release"
)

type call struct {
	period
	kind       callKind
	process    *process
	atMostOnce bool
	// server is the one that it was told of, or that it gave back. A release by key has none.
	server string
	// attempt is the one that its reply names.
	attempt string
	err     error
	report  allocator.Report
	// replyAt is when a release by reply got that reply.
	replyAt time.Time
	// unheard is set if its router was killed first.
	unheard bool
	// withoutStore is set if the store failed its router at about that time.
	withoutStore bool
	// unconfirmed is set if its answer says that no cluster has vouched for it.
	unconfirmed bool
	// foundEnded is set for a release that found nothing, of a match that can end.
	foundEnded bool
}

// gave reports whether its caller was told of a server.
func (c *call) gave() bool { return c.kind != releaseCall && c.err == nil && !c.unheard }

// mayHaveReleased reports whether it may have forgotten a key or marked a server. One
// that fails has done neither, unless it says that it cannot tell, or the match had ended.
func (c *call) mayHaveReleased() bool {
	return c.kind == releaseCall && (c.err == nil || c.unheard || errors.Is(c.err, allocator.ErrUnavailable) || c.foundEnded)
}

type server struct {
	attempts map[string][]string // by match, the ids of the attempts that took effect
	marked   bool
	markedAt time.Time // zero if only a failed update marked it
	// clearedAt is when a router last emptied a mark that was still on it.
	clearedAt time.Time
	// rooms is its counter, and roomsOf has the attempts that raised it, by match.
	rooms   int64
	roomsOf map[string][]string
	// givenBack has the attempts whose rooms or seats were given back, by match.
	givenBack map[string][]string
}

type attempt struct {
	match         *match
	process       *process
	sentAt        time.Time
	recordedSince time.Time
	// withoutStore is set if the store had failed its router when it was sent.
	withoutStore bool
}

func newHistory() *history {
	return &history{
		start:    time.Now(),
		events:   map[string]int{},
		matches:  map[string]*match{},
		servers:  map[string]*server{},
		attempts: map[string]*attempt{},
		tenures:  map[string][]*tenure{},
	}
}

func (h *history) count(event string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.events[event]++
}

func (h *history) addMatch(m *match) {
	h.mu.Lock()
	defer h.mu.Unlock()
	m.name = fmt.Sprintf("match-%d", len(h.matches))
	h.matches[m.name] = m
}

// sending records a request that leaves a router. answered must be called when it ends.
func (h *history) sending(p *process, req *allocationpb.AllocationRequest) (answered func()) {
	labels := req.GetMetadata().GetLabels()
	sentAt := time.Now()
	h.mu.Lock()
	defer h.mu.Unlock()
	m := h.matches[labels[matchLabel]]
	if m == nil { // a lookup
		return func() {}
	}
	sent := &attempt{match: m, process: p, sentAt: sentAt, recordedSince: p.recordedSince()}
	sent.withoutStore = p.link != nil && p.link.wasAwaySince(sentAt)
	if m.keyed && m.fleet == roomsFleet { // a lookup of its key can come between its record and its request
		sent.recordedSince = sent.recordedSince.Add(-attemptTimeout)
	}
	h.attempts[labels[attemptLabel]] = sent
	if !m.waits() {
		return func() {}
	}
	return func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		m.asks = append(m.asks, period{sentAt, time.Now()})
	}
}

// landed records a request that a cluster answered with success.
func (h *history) landed(req *allocationpb.AllocationRequest, name string, late bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if name == "" {
		h.events["empty successes"]++
		return
	}
	if late {
		h.events["late landings"]++
	}
	s := h.server(name)
	s.update(req.GetMetadata().GetLabels())
	if mark, isSet := req.GetMetadata().GetLabels()[orphanLabel]; isSet {
		s.clearedAt = time.Time{}
		if s.marked && mark == "" {
			s.clearedAt = time.Now()
		}
	}
	if s.marked && s.markedAt.IsZero() {
		s.markedAt = time.Now()
	}
}

// counted records a write to a server that counts rooms.
func (h *history) counted(gs allocatortest.GameServer) {
	h.mu.Lock()
	defer h.mu.Unlock()
	s := h.server(gs.Name)
	rooms := gs.Counters["rooms"].Count
	if rooms > s.rooms {
		name := gs.Labels[matchLabel]
		s.roomsOf[name] = append(s.roomsOf[name], gs.Labels[attemptLabel])
	}
	s.rooms = rooms
}

// server needs h.mu.
func (h *history) server(name string) *server {
	if h.servers[name] == nil {
		h.servers[name] = &server{attempts: map[string][]string{}, roomsOf: map[string][]string{}, givenBack: map[string][]string{}}
	}
	return h.servers[name]
}

func (s *server) update(labels map[string]string) {
	s.marked = s.marked || labels[orphanLabel] == "true"
	if match := labels[matchLabel]; match != "" { // lookups have none
		s.attempts[match] = append(s.attempts[match], labels[attemptLabel])
	}
}

func (h *history) called(m *match, c *call) {
	h.mu.Lock()
	defer h.mu.Unlock()
	m.calls = append(m.calls, c)
}

func (h *history) reported(orphan allocator.Orphan) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.orphans = append(h.orphans, orphan)
}

func (h *history) storeLostHistory(during period) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.lostHistory = append(h.lostHistory, during)
}

func (h *history) storeSplit(during period) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.splits = append(h.splits, during)
}

func (h *history) storeWasSlow(during period) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.slowStore = append(h.slowStore, during)
}

func (h *history) routerEnded() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.lastRouterEnd = time.Now()
}

// describe tells a match's story, for a violation. It needs h.mu.
func (h *history) describe(m *match) string {
	var text strings.Builder
	fmt.Fprintf(&text, "\n  %s, of fleet %s, keyed %t", m.name, m.fleet, m.keyed)
	for _, c := range m.calls {
		fmt.Fprintf(&text, "\n  %v to %v: %s on router %p (killed %t, without store %t): %q, replayed %t, error %.100v",
			c.began.Sub(h.start), c.ended.Sub(h.start), c.kind, c.process, c.unheard, c.withoutStore, c.server, c.report.Replayed, c.err)
		for _, a := range c.report.Attempts[max(len(c.report.Attempts)-4, 0):] {
			fmt.Fprintf(&text, "\n      %s %s %s after %v: %.100v", a.Cluster, a.ID, a.Outcome, a.Duration, a.Err)
		}
	}
	for _, orphan := range h.orphans {
		if orphan.Key == m.name {
			fmt.Fprintf(&text, "\n  %s %q was %s: %s", orphan.Attempt, orphan.Server.GetGameServerName(), orphan.State, orphan.Reason)
		}
	}
	for _, name := range m.serversGiven() {
		for _, t := range h.tenures[name] {
			fmt.Fprintf(&text, "\n  %s hosted %s from %v to %v", name, t.owner, t.began.Sub(h.start), t.ended.Sub(h.start))
		}
	}
	for _, lost := range h.lostHistory {
		fmt.Fprintf(&text, "\n  the store lost history from %v to %v", lost.began.Sub(h.start), lost.ended.Sub(h.start))
	}
	return text.String()
}
