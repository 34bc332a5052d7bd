package queue

import (
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/allocrouter/allocrouter/allocator/internal/backend"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var a, b = backend.Demand{Area: backend.Area{Cluster: 1}}, backend.Demand{Area: backend.Area{Cluster: 2}}

// join adds n waiters, who arrive a millisecond apart and stand in the lines.
func join(t *testing.T, q *Queue, n int, lines ...backend.Demand) (waiters []*Waiter) {
	for range n {
		w, err := q.Join(Call{Arrived: time.Now(), Cost: 1})
		if err != nil {
			t.Fatal(err)
		}
		w.StandIn(lines)
		waiters = append(waiters, w)
		time.Sleep(time.Millisecond)
	}
	return waiters
}

// turns returns the indexes of those who get a turn within span.
func turns(waiters []*Waiter, span time.Duration) (indexes []int) {
	time.Sleep(span)
	synctest.Wait()
	for i, w := range waiters {
		select {
		case <-w.Turns():
			indexes = append(indexes, i)
		default:
		}
	}
	return indexes
}

func wantTurns(t *testing.T, when string, got []int, want ...int) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Fatalf("%s: turns went to %v, want %v", when, got, want)
	}
}

func TestSuccessWidensALineAndAMissNarrowsIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := New(100)
		w := join(t, q, 10, a)
		wantTurns(t, "at first", turns(w, 0), 0)
		w[0].End(Full)
		wantTurns(t, "right after a miss", turns(w, time.Millisecond))
		wantTurns(t, "after the pause", turns(w, probeEvery), 0)
		w[0].Leave(true)
		wantTurns(t, "after a success", turns(w, time.Millisecond), 1, 2, 3)
		for _, missed := range w[1:4] {
			missed.End(Full)
		}
		wantTurns(t, "after three misses", turns(w, time.Second), 1)
		w[1].Leave(false)
		wantTurns(t, "after the head has left", turns(w, time.Second), 2)
	})
}

func TestALateJoinerStandsByItsArrival(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := New(100)
		older := join(t, q, 1)
		w := slices.Concat(older, join(t, q, 2, a))
		wantTurns(t, "at first", turns(w, 0), 1)
		older[0].StandIn([]backend.Demand{a})
		w[1].End(Full)
		wantTurns(t, "after a miss", turns(w, time.Second), 0)
	})
}

func TestALineHoldsForItsHeadButNotForEver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := join(t, New(100), 2, a, b)
		wantTurns(t, "at first", turns(w, 0), 0)
		w[0].Expect(1200 * time.Millisecond)
		wantTurns(t, "while the head asks the other cluster", turns(w, time.Second))
		wantTurns(t, "once its answer is overdue", turns(w, time.Second/2), 1)
	})
}

func TestTheLimitCountsCosts(t *testing.T) {
	q := New(10)
	large, err := q.Join(Call{Arrived: time.Now(), Cost: 99})
	if _, refusal := q.Join(Call{Arrived: time.Now(), Cost: 1}); err != nil || !errors.Is(refusal, ErrFull) {
		t.Fatalf("a large request alone got %v, and one beside it %v", err, refusal)
	}
	large.StandIn([]backend.Demand{a})
	if !q.Holds(a, true) || q.Holds(a, false) || q.Holds(b, true) {
		t.Error("the wrong lines are taken")
	}
	large.Leave(false)
	if !q.IsEmpty() || q.cost != 0 || len(q.lines) != 0 {
		t.Errorf("afterwards the cost is %d, with %d lines", q.cost, len(q.lines))
	}
}
