// Package scaler decides how many servers each Fleet should have: those in use,
// those for the matches that wait, and a buffer for the matches that will arrive
// while a server boots. It grows a Fleet at once, and shrinks it slowly.
//
// A decision follows from the routers' demand and the Fleets' records, which are
// all in the store. So it does not matter which router is asked.
package scaler

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/internal/backend"
	"github.com/allocrouter/allocrouter/allocator/internal/demand"
	"github.com/allocrouter/allocrouter/allocator/internal/routes"
	"github.com/allocrouter/allocrouter/allocator/internal/storelink"
)

const (
	// followEvery is how often a router reads the decisions that others have made, for its status.
	followEvery = 2 * time.Second
	// maxTries bounds how often a decision is made again because another router has just made one.
	maxTries = 3
)

// The reasons to give no answer.
var (
	ErrNoPolicy      = errors.New("no policy leads there")
	ErrTooManyFleets = fmt.Errorf("the limit is %d Fleets", maxFleets)
	ErrClosed        = errors.New("the router has stopped")
)

// Scaler is safe for concurrent use. It does nothing until Start.
type Scaler struct {
	demand *demand.Ledger
	routes *routes.Follower
	memory *memory

	starting sync.Once
	closed   chan struct{}
	running  sync.WaitGroup
}

// New returns a Scaler, which must be closed.
func New(ledger *demand.Ledger, link *storelink.Link, follower *routes.Follower) *Scaler {
	return &Scaler{demand: ledger, routes: follower, memory: newMemory(link), closed: make(chan struct{})}
}

// Handle is for a Router to embed. It has no exported name, so only [Of] gets the Scaler back.
type Handle struct{ held *Scaler }

func (h *Handle) heldScaler() *Scaler { return h.held }

// Handle returns a Handle of s.
func (s *Scaler) Handle() Handle { return Handle{s} }

// Of returns the Scaler of a Router.
func Of(router interface{ heldScaler() *Scaler }) *Scaler { return router.heldScaler() }

// Start has the routers count their demand. It may be called more than once.
func (s *Scaler) Start() {
	s.starting.Do(func() {
		s.demand.Listen()
		s.running.Go(s.follow)
	})
}

// Close stops following the other routers' decisions, and has Decide fail.
func (s *Scaler) Close() {
	s.starting.Do(func() {})
	close(s.closed)
	s.running.Wait()
}

// Decide answers a question. A store that is away is no error.
func (s *Scaler) Decide(ctx context.Context, q Question) (Decision, error) {
	select {
	case <-s.closed:
		return Decision{}, ErrClosed
	default:
	}
	ctx = context.WithoutCancel(ctx) // the store has its own timeout, and other questions share what this one reads
	view := s.demand.Read(ctx)
	view.Incomplete = cmp.Or(view.Incomplete, s.memory.refresh(ctx))
	for try := 1; ; try++ {
		last, version := s.memory.load(ctx, q.ID)
		f, err := s.decide(last, q, view)
		if err != nil {
			return Decision{}, err
		}
		if s.memory.save(ctx, f, version) || try == maxTries {
			return f.Decision, nil
		}
	}
}

func (s *Scaler) decide(last *Fleet, q Question, view demand.View) (*Fleet, error) {
	now := time.Now()
	fleets := s.memory.all()
	ways := demand.RoutesTo(s.routes.Snapshot(), q.Place)
	switch {
	case last == nil && len(ways) == 0:
		return nil, ErrNoPolicy
	case last == nil && len(fleets) >= maxFleets:
		return nil, ErrTooManyFleets
	}

	f := observe(last, q, now)
	f.reviewUnmatched(view.Groups)
	fleets = slices.DeleteFunc(fleets, func(other *Fleet) bool {
		return other.ID == q.ID || !other.isLive(now) && view.Incomplete == nil // it may be asking a router that we cannot hear
	})
	at, _ := slices.BinarySearchFunc(fleets, f, compareFleets)
	f.decide(plan(f, slices.Insert(fleets, at, f), view.Groups), view.Incomplete)
	f.trimUnmatched()
	if !slices.ContainsFunc(ways, demand.IsOpen) {
		f.Decision.explain("closed", "its cluster is drained, down or has no policy, so no match counts there")
	}
	return f, nil
}

// Fleets returns those whose FleetAutoscalers still ask, sorted. The caller must not change them.
func (s *Scaler) Fleets() []*Fleet {
	now := time.Now()
	return slices.DeleteFunc(s.memory.all(), func(f *Fleet) bool { return !f.isLive(now) })
}

func (s *Scaler) follow() {
	for {
		select {
		case <-time.After(followEvery):
		case <-s.closed:
			return
		}
		_ = s.memory.refresh(context.Background()) // the link reports an outage
	}
}

// Capacity returns what the FleetAutoscalers have said of each area's Fleets, by name.
// That is all that a cluster with Agones' allocator tells of its servers.
func (s *Scaler) Capacity() map[backend.Area][]*allocationpb.FleetCapacity {
	snapshot := s.routes.Snapshot()
	byArea := map[backend.Area][]*allocationpb.FleetCapacity{}
	for _, f := range s.Fleets() {
		isListed := func(other *allocationpb.FleetCapacity) bool { return other.GetName() == f.Name }
		for _, route := range demand.RoutesTo(snapshot, f.Place) {
			area := route.Area(f.Namespace)
			if !slices.ContainsFunc(byArea[area], isListed) { // several policies may lead there
				byArea[area] = append(byArea[area], f.capacity())
			}
		}
	}
	return byArea
}

func (f *Fleet) capacity() *allocationpb.FleetCapacity {
	fleet := &allocationpb.FleetCapacity{
		Name: f.Name, Ready: int64(f.Counts.Ready), Allocated: int64(f.Counts.Allocated),
		FreeCounters: map[string]int64{}, FreeLists: map[string]int64{},
	}
	for tally, sums := range f.Counts.Tallies {
		free := sums.freeOnAllocated()
		if others := f.Counts.Replicas - f.Counts.Allocated; others > 0 { // Agones' sums include the servers that are starting
			free += sums.freeOnOthers() / int64(others) * int64(min(f.Counts.Ready, others))
		}
		if name, isCounter := strings.CutPrefix(string(tally), string(demand.Counter(""))); isCounter {
			fleet.FreeCounters[name] = free
		} else {
			fleet.FreeLists[strings.TrimPrefix(string(tally), string(demand.List("")))] = free
		}
	}
	return fleet
}
