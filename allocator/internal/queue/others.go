package queue

import (
	"context"
	"encoding/json"
	"slices"
	"sync"
	"time"

	"github.com/allocrouter/allocrouter/allocator/internal/backend"
	"github.com/allocrouter/allocrouter/allocator/internal/board"
	"github.com/allocrouter/allocrouter/allocator/internal/storelink"
)

const (
	// shareEvery is how often routers tell each other of their lines, and idleEvery how often one looks while nobody waits.
	shareEvery = 100 * time.Millisecond
	idleEvery  = time.Second
	// maxOvertaken is how many older waiters of other routers a flowing line may pass. News of their turns
	// takes a round, so a strict order would hand out one server in each.
	maxOvertaken = 8
	// Other routers are told of at most maxSharedLines. A line of one waiter is added only below maxSharedSingles.
	maxSharedLines   = 512
	maxSharedSingles = 128
)

// summary is what a router tells the others of one line.
type summary struct {
	Demand backend.Demand
	// Holds is set if newcomers must leave the cluster to this line.
	Holds bool
	// Arrivals samples, at the ranks of nextRank, when the waiters who still need a turn arrived, in Unix microseconds.
	Arrivals []int64
}

// nextRank samples the first 16 of a line, and then fewer and fewer.
func nextRank(rank int) int {
	if rank < 16 {
		return rank + 1
	}
	return rank + rank/4
}

// olderThan is how many of the line's waiters arrived before then. Past 16 it may be a fifth too low.
func (s summary) olderThan(arrived time.Time) (count int) {
	for _, at := range s.Arrivals {
		if at >= arrived.UnixMicro() {
			break
		}
		count = nextRank(count)
	}
	return count
}

// aheadElsewhere is how many older waiters stand in the same line at other routers.
func (l *line) aheadElsewhere(w *Waiter) (count int) {
	for _, other := range l.pacer.queue.others[l.demand] {
		count += other.olderThan(w.call.Arrived)
	}
	return count
}

// mustYield reports whether w should leave its turn to another router's waiters.
func (l *line) mustYield(w *Waiter) bool { return l.aheadElsewhere(w) > min(l.window-1, maxOvertaken) }

// Place is the waiter's place in its shortest line, over all routers, from 1. It is safe for concurrent use.
func (w *Waiter) Place() (best int) {
	w.queue.mu.Lock()
	defer w.queue.mu.Unlock()
	for _, l := range w.lines {
		at, _ := slices.BinarySearchFunc(l.waiters, w, byArrival)
		if place := 1 + at + l.aheadElsewhere(w); best == 0 || place < best {
			best = place
		}
	}
	return best
}

func (q *Queue) shareLocked(l *line) {
	if len(q.shared) < maxSharedSingles || len(l.waiters) > 1 && len(q.shared) < maxSharedLines {
		q.shared[l] = true
	}
}

func (q *Queue) summaries() (all []summary) {
	q.mu.Lock()
	defer q.mu.Unlock()
	now := q.now()
	for l := range q.shared {
		if l.last != Unreachable { // then this router's waiters are no reason to hold back
			all = append(all, l.summary(now))
		}
	}
	// An unchanged queue gives unchanged bytes, which cost no write.
	slices.SortFunc(all, func(a, b summary) int { return a.Demand.Compare(b.Demand) })
	return all
}

func (l *line) summary(now moment) summary {
	s := summary{Demand: l.demand, Holds: l.holds(now, false)}
	flowing := l.isFlowing(now)
	rank, sampled := 0, 1
	for _, w := range l.waiters {
		if _, troubled := l.troubled[w]; troubled || flowing && w.turn.line != nil {
			continue
		}
		rank++
		if rank == sampled {
			s.Arrivals = append(s.Arrivals, w.call.Arrived.UnixMicro())
			sampled = nextRank(sampled)
		}
	}
	return s
}

func (q *Queue) setOthers(others map[backend.Demand][]summary) {
	q.mu.Lock()
	defer q.mu.Unlock()
	var affected []*line
	for demand := range q.others {
		if l := q.lines[demand]; l != nil {
			affected = append(affected, l)
		}
	}
	q.others = others
	q.othersWait.Store(len(others) > 0)
	q.dispatchAll(affected)
}

// Share keeps the order across the routers that have one store, until stop is
// called. It goes by their clocks. While the store is away, each has its own order.
func (q *Queue) Share(link *storelink.Link, router string) (stop func()) {
	if !link.HasStore() {
		return func() {}
	}
	lines := board.New(board.Config{Store: link, Topic: "lines", Router: router, Period: shareEvery})
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		defer lines.Close()
		for ctx.Err() == nil {
			q.exchange(ctx, lines)
			pause := shareEvery
			if q.IsEmpty() {
				pause = idleEvery
			}
			select {
			case <-time.After(pause):
			case <-q.firstJoined:
			case <-ctx.Done():
			}
		}
	})
	return func() {
		cancel()
		running.Wait()
	}
}

func (q *Queue) exchange(ctx context.Context, lines *board.Board) {
	var value []byte
	if own := q.summaries(); len(own) > 0 {
		value, _ = json.Marshal(own) // it has no value that can fail
	}
	if lines.Publish(value) != nil { // too large, which is no reason to leave an old one there
		_ = lines.Publish(nil)
	}
	others := map[backend.Demand][]summary{}
	for _, theirs := range lines.Read(ctx).Others {
		var summaries []summary
		_ = json.Unmarshal(theirs, &summaries) // a later release's lines may be unreadable, and then do not count
		for _, s := range summaries {
			others[s.Demand] = append(others[s.Demand], s)
		}
	}
	q.setOthers(others)
}
