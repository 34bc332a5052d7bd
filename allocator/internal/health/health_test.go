package health

import (
	"errors"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/allocrouter/allocrouter/internal/outcome"
)

type fingerprint uint64

func (f fingerprint) Fingerprint() uint64 { return uint64(f) }

func (fingerprint) DescribeSelectors() string { return "" }

type prober struct{ down bool }

func (p *prober) Down() bool { return p.down }

func (*prober) RecoveredAt() time.Time { return time.Time{} }

const arena, duel = fingerprint(1), fingerprint(2)

func newEndpoint(p Prober) *Endpoint { return new(Cluster).NewEndpoint(p, func(error) {}) }

func (e *Endpoint) answer(results ...outcome.Outcome) {
	for _, result := range results {
		e.Begin(time.Now())
		e.Observe(Observation{Outcome: result, Err: errors.New("cause"), Began: time.Now()})
		e.cluster.Record(arena, result, nil, 0)
	}
}

func TestWhatEjectsAnEndpoint(t *testing.T) {
	type run = []outcome.Outcome
	for name, row := range map[string]struct {
		prober  Prober
		answers run
		want    Reason
	}{
		"one refusal":                     {&prober{}, run{outcome.Refused}, Failing},
		"one lost reply":                  {&prober{}, run{outcome.Unknown}, Admitted},
		"two lost replies":                {&prober{}, run{outcome.Unknown, outcome.Unknown}, Failing},
		"two that are not in a row":       {&prober{}, run{outcome.Unknown, outcome.NoCapacity, outcome.Unknown}, Admitted},
		"not sent, with a content prober": {&prober{}, run{outcome.NotSent, outcome.NotSent}, Admitted},
		"not sent, with no prober":        {nil, run{outcome.NotSent}, Failing},
		"its prober says so":              {&prober{down: true}, nil, Down},
		"an answer after a refusal":       {nil, run{outcome.Refused, outcome.Contention}, Admitted},
	} {
		synctest.Test(t, func(t *testing.T) {
			e := newEndpoint(row.prober)
			e.answer(row.answers...)
			if got := e.Admit(arena, 0); got != row.want || e.State().Ejected != (row.want != Admitted) {
				t.Errorf("%s: got %q, want %q", name, got, row.want)
			}
		})
	}
}

func TestFailuresWhileDownNeedNoTrial(t *testing.T) {
	p := &prober{down: true}
	e := newEndpoint(p)
	e.answer(outcome.Unknown, outcome.Unknown)
	p.down = false
	if got := e.Admit(arena, 0); got != Admitted {
		t.Errorf("it is still %s", got)
	}
}

func TestTrialsComeAtDoublingPauses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := newEndpoint(nil)
		e.answer(outcome.Refused)
		var trials []int
		for second := range 12 {
			if e.Admit(arena, 0) == Admitted {
				trials = append(trials, second)
			}
			time.Sleep(time.Second)
		}
		if !slices.Equal(trials, []int{1, 3, 7, 11}) {
			t.Errorf("trials at %v s", trials)
		}
	})
}

func TestFullIsRememberedForTheSameSelectorsAndBriefly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := newEndpoint(nil)
		expect := func(when string, req Request, want Reason) {
			if got := e.Admit(req, 0); got != want {
				t.Errorf("%s: got %q, want %q", when, got, want)
			}
		}
		e.answer(outcome.NoCapacity, outcome.NoCapacity)
		expect("after two misses", arena, Admitted)
		e.answer(outcome.NoCapacity)
		expect("after three", arena, Full)
		expect("another fleet", duel, Admitted)
		time.Sleep(time.Second)
		expect("the trial", arena, Admitted)
		expect("during the trial", arena, Full)
		time.Sleep(fullMemory)
		expect("long after", arena, Admitted)
		expect("long after, again", arena, Admitted)
	})
}

// hang has one call wait for span, and give up.
func (e *Endpoint) hang(span time.Duration) {
	began := time.Now()
	e.Begin(time.Now())
	time.Sleep(span)
	e.Observe(Observation{Outcome: outcome.Unknown, Err: errors.New("left"), Began: began, Took: span, CallerLeft: true})
}

func TestImpatientCallersAddUpToAStall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := newEndpoint(nil)
		for i, want := range []bool{false, false, true} {
			e.hang(750 * time.Millisecond)
			if e.State().Ejected != want {
				t.Errorf("after %d calls, ejected is not %t", i+1, want)
			}
			time.Sleep(time.Minute)
		}
	})
}

func TestOneCallAloneIsNoStall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := newEndpoint(nil)
		e.hang(time.Minute)
		e.hang(850 * time.Millisecond)
		if e.State().Ejected {
			t.Error("a second call ejected it before its own answer was overdue")
		}
	})
}

func TestCallsThatWereOvertakenAreNoStall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := newEndpoint(nil)
		var hung sync.WaitGroup
		for range 3 {
			hung.Go(func() { e.hang(10 * time.Second) })
		}
		time.Sleep(time.Second)
		e.answer(outcome.Allocated)
		time.Sleep(5 * time.Second)
		if e.State().Ejected {
			t.Error("it is ejected, although it answered its latest call")
		}
		hung.Wait()
		time.Sleep(stallTick)
	})
}

func TestAFailureOlderThanAnAnswerDoesNotCount(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := newEndpoint(nil)
		old := Observation{Outcome: outcome.Unknown, Began: time.Now().Add(-10 * time.Second), Took: 10 * time.Second}
		e.answer(outcome.Allocated)
		for range 3 {
			e.Begin(time.Now())
			e.Observe(old)
		}
		if e.State().Ejected {
			t.Error("it is ejected")
		}
	})
}
