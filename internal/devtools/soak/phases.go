package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/allocrouter/allocrouter/internal/devtools/rig"
)

const (
	// warmUpRequests fill the survivor's memory of keys, which is bounded and never shrinks.
	warmUpRequests    = 11_000
	settleWithin      = time.Minute
	heapOfASearch     = 8 << 10 // it holds its call's context
	searchesEndWithin = time.Minute
	// accountedWithin allows a lease to run out, and a search that has slowed down to look twice.
	accountedWithin = 90 * time.Second
)

func (s *soak) warmUp(ctx context.Context) (processStats, error) {
	// Go never frees its records of goroutines, nor shrinks a map, so the first burst is paid for good.
	if _, err := s.burst(ctx, 2); err != nil {
		return processStats{}, err
	}
	l := s.runLoad(ctx, traffic{callers: s.callers, to: s.onlySurvivor, keyEvery: 1}, warmUpRequests)
	if err := l.checkAllServed("warming up"); err != nil {
		return processStats{}, err
	}
	stats, err := s.awaitSettled(ctx)
	fmt.Fprintln(s.out, "At the start:", stats)
	return stats, err
}

func (s *soak) underFaults(ctx context.Context) error {
	l := s.startLoad(ctx, traffic{callers: s.callers, to: s.anyLiving, keyEvery: 2})
	began := time.Now()
	err := s.injectFaults(ctx, l)
	l.stop()
	fmt.Fprintf(s.out, "Under faults: %d requests in %v, %d failed; median %v, p99 %v, slowest %v\n  %v\n",
		l.sent.Load(), time.Since(began).Round(time.Second), l.unserved(),
		percentile(l.served, 50), percentile(l.served, 99), percentile(l.served, 100), s.clusters.events)
	outages := s.storeOutages.Load()
	fmt.Fprintf(s.out, "%d kills cut off %d requests. %d repeats got their key's server, and %d another. The store seemed away %d times\n",
		s.kills, l.cutOff, l.repeated, l.disagreed, outages)
	if l.disagreed > 0 && outages == 0 {
		err = errors.Join(err, fmt.Errorf("%d keys got a second game server", l.disagreed))
	}
	err = errors.Join(err, s.clusters.healAll())
	_, _ = s.awaitAccounted(ctx) // before the next phase holds the marks up; checkLedger has the last word
	return errors.Join(err, l.checkAllServed("under faults"))
}

// injectFaults goes on until both the time and the number of requests are reached.
func (s *soak) injectFaults(ctx context.Context, l *load) error {
	began := time.Now()
	tick := time.Tick(stepEvery)
	for time.Since(began) < s.duration || l.sent.Load() < s.requests {
		if err := errors.Join(s.clusters.step(), ctx.Err()); err != nil {
			return err
		}
		// Kills come half-way through their intervals, so that the load goes on after the last.
		if time.Since(began) >= time.Duration(s.kills)*s.killEvery+s.killEvery/2 {
			if err := s.killAndRestart(ctx, l); err != nil {
				return err
			}
		}
		if s.clusters.steps%60 == 0 {
			fmt.Fprintf(s.out, "%d requests\n", l.sent.Load())
		}
		<-tick
	}
	return nil
}

// withEveryClusterDown checks that a request then tries each endpoint about once.
func (s *soak) withEveryClusterDown(ctx context.Context) error {
	before, beforeErr := s.awaitSettled(ctx)
	endpoints := 0
	for _, fake := range s.clusters.fakes {
		fake.SetDown(true)
		endpoints += len(fake.Endpoints())
	}
	l := s.runLoad(ctx, s.toSurvivor(), 1000)
	after, afterErr := s.readStats()
	if err := errors.Join(beforeErr, afterErr, s.clusters.healAll()); err != nil {
		return err
	}
	passes := float64(after.attempts-before.attempts) / float64(endpoints) / float64(l.sent.Load())
	fmt.Fprintf(s.out, "With every cluster down: %d requests, %.2f passes each\n", l.sent.Load(), passes)
	if passes < 0.9 || passes > 1.2 {
		return fmt.Errorf("with every cluster down, a request made %.2f passes", passes)
	}
	return nil
}

// burst has ten times the callers that the server takes send some requests each, to slow clusters.
func (s *soak) burst(ctx context.Context, each int) (*load, error) {
	// The first burst comes before any attempt, whose metric is then missing. Later phases report a fault in the stats.
	_, _ = s.awaitSettled(ctx)
	for _, fake := range s.clusters.fakes {
		fake.SetDelay(2 * time.Second)
	}
	crowd := s.toSurvivor()
	crowd.callers = 10 * s.limit()
	l := s.runLoad(ctx, crowd, int64(each*crowd.callers))
	return l, s.clusters.healAll()
}

func (s *soak) overloaded(ctx context.Context) error {
	during, err := s.burst(ctx, 15)
	after := s.runLoad(ctx, s.toSurvivor(), 1000)
	fmt.Fprintf(s.out, "With %d callers and a limit of %d: %d served (median %v), %d refused (median %v, p99 %v), %d failed otherwise\n",
		10*s.limit(), s.limit(), len(during.served), percentile(during.served, 50),
		len(during.refused), percentile(during.refused, 50), percentile(during.refused, 99), len(during.failures))
	fmt.Fprintf(s.out, "Straight afterwards: %d served (median %v), %d failed\n",
		len(after.served), percentile(after.served, 50), after.unserved())
	if !servedSomeAndRefusedQuickly(during) {
		err = errors.Join(err, errors.New("under overload, the server did not serve some calls and quickly refuse the rest"))
	}
	return errors.Join(err, after.checkAllServed("after the overload"))
}

func servedSomeAndRefusedQuickly(l *load) bool {
	if len(l.served) == 0 || len(l.refused) == 0 || len(l.failures) > 0 {
		return false
	}
	return percentile(l.refused, 50) <= percentile(l.served, 50)/2
}

// awaitAccounted audits the ledger until no game server is missing from it, or the time is up.
func (s *soak) awaitAccounted(ctx context.Context) (sum totals, violations []error) {
	rig.Await(ctx, accountedWithin, func() bool {
		sum, violations = s.clusters.ledger.audit()
		return len(sum.leaked) == 0
	})
	return sum, violations
}

func (s *soak) checkLedger(ctx context.Context) error {
	sum, violations := s.awaitAccounted(ctx)
	for _, server := range sum.leaked {
		violations = append(violations, fmt.Errorf("a game server leaked: %s", server))
	}
	if s.kills > 0 && len(sum.markDelays) == 0 && sum.unrecorded == 0 {
		violations = append(violations, errors.New("no game server of a killed server was marked"))
	}
	fmt.Fprintf(s.out, "Game servers: %d given to callers, %d marked as orphans, %d reported only, %d leaked\n",
		sum.given, sum.marked, sum.reported, len(sum.leaked))
	fmt.Fprintf(s.out, "Lost in kills: %d answers without a key, and %d attempts made while the store seemed away\n",
		sum.answerLost, sum.unrecorded)
	fmt.Fprintf(s.out, "From a kill to a mark, for %d held calls: median %v, slowest %v\n",
		len(sum.markDelays), percentile(sum.markDelays, 50), percentile(sum.markDelays, 100))
	return errors.Join(violations[:min(len(violations), 10)]...)
}

// checkResources checks that the survivor ends with no more goroutines, descriptors and heap than it began with.
func (s *soak) checkResources(ctx context.Context, before processStats) error {
	// A search that has nothing to find outlasts the soak.
	searchesEnded := func(now processStats) bool { return now.searches == 0 }
	if _, err := s.awaitStats(ctx, min(s.duration/2, searchesEndWithin), searchesEnded); err != nil {
		return err
	}
	now, err := s.awaitStats(ctx, settleWithin, func(now processStats) bool { return isBackTo(before, now) })
	if err != nil {
		return err
	}
	fmt.Fprintf(s.out, "At the end: %v, and %d orphan searches still open\n", now, now.searches)
	if !isBackTo(before, now) {
		return fmt.Errorf("the server began with %v and ended with %v", before, now)
	}
	return nil
}

// isBackTo allows the heap a quarter more: the map of keys grows until it settles, and
// the remembered replies grow with the servers' numbers.
func isBackTo(before, now processStats) bool {
	allowedHeap := before.heap*5/4 + now.searches*heapOfASearch
	return now.settled &&
		now.goroutines <= before.goroutines &&
		now.descriptors <= before.descriptors &&
		now.heap <= allowedHeap
}
