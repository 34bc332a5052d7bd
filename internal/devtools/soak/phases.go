package main

import (
	"context"
	"errors"
	"fmt"
	"time"
)

const (
	// warmUpRequests fill the server's memory of keys, which is bounded and never shrinks.
	warmUpRequests    = 22_000
	settleWithin      = time.Minute
	heapOfASearch     = 8 << 10 // it holds its call's context
	searchesEndWithin = 5 * time.Minute
)

func (s *soak) warmUp(ctx context.Context) (v vitals, err error) {
	// Go never frees its records of goroutines, nor shrinks a map, so the first burst is paid for good.
	if _, err := s.burst(ctx, 2); err != nil {
		return v, err
	}
	if err := allServed("warming up", s.startLoad(ctx, s.callers).stopAfter(ctx, warmUpRequests)); err != nil {
		return v, err
	}
	await(ctx, settleWithin, func() bool { v, err = s.vitals(); return v.settled || err != nil })
	fmt.Fprintln(s.out, "At the start:", v)
	return v, err
}

func allServed(phase string, l *load) error {
	if failed := len(l.failures) + len(l.refused); failed > 0 {
		return errors.Join(append([]error{fmt.Errorf("%s: %d requests failed", phase, failed)}, l.failures[:min(len(l.failures), 3)]...)...)
	}
	return nil
}

func (s *soak) underFaults(ctx context.Context) (err error) {
	l, began := s.startLoad(ctx, s.callers), time.Now()
	for tick := time.Tick(stepEvery); (time.Since(began) < s.duration || l.sent.Load() < s.requests) && err == nil; <-tick {
		if err = errors.Join(s.world.step(), ctx.Err()); s.world.steps%60 == 0 {
			fmt.Fprintf(s.out, "  %v: %d requests\n", time.Since(began).Round(time.Minute), l.sent.Load())
		}
	}
	l.stopAfter(ctx, 0)
	fmt.Fprintf(s.out, "Under faults: %d requests in %v, %d failed; median %v, p99 %v, slowest %v\n  %v\n", l.sent.Load(), time.Since(began).Round(time.Second),
		len(l.failures)+len(l.refused), percentile(l.served, 50), percentile(l.served, 99), percentile(l.served, 100), s.world.events)
	return errors.Join(err, s.world.healAll(), allServed("under faults", l))
}

func (s *soak) withEveryClusterDown(ctx context.Context) error {
	var before vitals
	var err error
	await(ctx, settleWithin, func() bool { before, err = s.vitals(); return before.settled || err != nil })
	onePass := 0
	for _, cluster := range s.world.clusters {
		cluster.SetDown(true)
		onePass += len(cluster.Endpoints())
	}
	l := s.startLoad(ctx, s.callers).stopAfter(ctx, 5000)
	after, afterErr := s.vitals()
	passes := float64(after.attempts-before.attempts) / float64(onePass) / float64(l.sent.Load())
	fmt.Fprintf(s.out, "With every cluster down: %d requests, %.2f passes each\n", l.sent.Load(), passes)
	if passes < 0.9 || passes > 1.2 {
		err = errors.Join(err, fmt.Errorf("with every cluster down, a request made %.2f passes", passes))
	}
	return errors.Join(err, afterErr, s.world.healAll())
}

// burst has ten times the callers that the server takes send some requests each, to slow clusters.
func (s *soak) burst(ctx context.Context, each int) (*load, error) {
	await(ctx, settleWithin, func() bool { v, err := s.vitals(); return v.settled || err != nil })
	for _, cluster := range s.world.clusters {
		cluster.SetDelay(2 * time.Second)
	}
	callers := 10 * s.limit()
	return s.startLoad(ctx, callers).stopAfter(ctx, int64(each*callers)), s.world.healAll()
}

func (s *soak) overloaded(ctx context.Context) error {
	l, err := s.burst(ctx, 15)
	after := s.startLoad(ctx, s.callers).stopAfter(ctx, 1000)
	fmt.Fprintf(s.out, "With %d callers and a limit of %d: %d served (median %v), %d refused (median %v, p99 %v), %d failed otherwise\n",
		10*s.limit(), s.limit(), len(l.served), percentile(l.served, 50), len(l.refused), percentile(l.refused, 50), percentile(l.refused, 99), len(l.failures))
	fmt.Fprintf(s.out, "Straight afterwards: %d served (median %v), %d failed\n", len(after.served), percentile(after.served, 50), len(after.failures)+len(after.refused))
	if len(l.served) == 0 || len(l.refused) == 0 || len(l.failures) > 0 || percentile(l.refused, 50) > percentile(l.served, 50)/2 {
		err = errors.Join(err, errors.New("under overload, the server did not serve some calls and quickly refuse the rest"))
	}
	return errors.Join(err, allServed("after the overload", after))
}

func (s *soak) audit(ctx context.Context) error {
	var sum balance
	var wrong []error
	if !await(ctx, settleWithin, func() bool { sum, wrong = s.world.books.balance(); return sum.leaked == 0 }) {
		wrong = append(wrong, fmt.Errorf("%d game servers leaked", sum.leaked))
	}
	fmt.Fprintf(s.out, "Game servers: %d given to callers, %d marked as orphans, %d reported only, %d leaked\n", sum.given, sum.marked, sum.reported, sum.leaked)
	return errors.Join(wrong[:min(len(wrong), 10)]...)
}

// backTo allows the heap a quarter more: the map of keys grows until it settles, and
// the remembered replies grow with the servers' numbers.
func (s *soak) backTo(ctx context.Context, before vitals) (err error) {
	var now vitals
	// A short soak does not outlast the orphan searches.
	await(ctx, min(s.duration/2, searchesEndWithin), func() bool { now, err = s.vitals(); return now.searches == 0 || err != nil })
	back := await(ctx, settleWithin, func() bool {
		now, err = s.vitals()
		return err != nil || now.settled && now.goroutines <= before.goroutines && now.descriptors <= before.descriptors && now.heap <= before.heap*5/4+now.searches*heapOfASearch
	})
	fmt.Fprintf(s.out, "At the end: %v, and %d orphan searches still open\n", now, now.searches)
	if !back {
		return fmt.Errorf("the server began with %v and ended with %v", before, now)
	}
	return err
}
