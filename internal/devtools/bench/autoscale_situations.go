package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
)

// patientWait is how long a match waits that is meant to be served.
const patientWait = 4 * time.Minute

type situation struct {
	name     string
	clusters []stagedCluster
	measure  func(*stage, context.Context) (figures string, err error)
}

var (
	unbuffered = stagedCluster{query: "buffer=0&max=400"}
	buffered   = stagedCluster{query: "buffer=5&max=400"}

	situations = []situation{
		{"spike", []stagedCluster{buffered}, burstOf(150, 10*time.Second, wholeServer())},
		{"two", []stagedCluster{unbuffered, unbuffered}, fiftyMatches},
		{"two-buffered", []stagedCluster{buffered, buffered}, fiftyMatches},
		{"at-max", []stagedCluster{{query: "buffer=0&max=30"}, unbuffered}, fiftyMatches},
		{"down", []stagedCluster{{query: unbuffered.query, down: true}, unbuffered}, fiftyMatches},
		{"drained", []stagedCluster{{query: unbuffered.query, drained: true}, unbuffered}, fiftyMatches},
		{"stuck", []stagedCluster{{query: unbuffered.query, stuck: true}, unbuffered}, fiftyMatches},
		{"zero", []stagedCluster{unbuffered}, burstOf(1, 0, wholeServer())},
		{"rooms", []stagedCluster{unbuffered}, burstOf(100, 5*time.Second, oneRoom())},
		{"steady", []stagedCluster{{query: "buffer=0&max=1000"}}, (*stage).measureSteady},
		{"steady-buffer", []stagedCluster{{}}, (*stage).measureSteady},
		{"fall", []stagedCluster{unbuffered}, fall(false)},
		{"restarts", []stagedCluster{unbuffered}, fall(true)},
		{"nothing", []stagedCluster{unbuffered}, (*stage).measureUseless},
		{"unmatched", []stagedCluster{unbuffered}, (*stage).measureUnmatched},
	}

	fiftyMatches = burstOf(50, 5*time.Second, wholeServer())
)

func wholeServer() *allocationpb.AllocationRequest {
	fleet := map[string]string{"agones.dev/fleet": scaledFleetName}
	return &allocationpb.AllocationRequest{GameServerSelectors: []*allocationpb.GameServerSelector{{MatchLabels: fleet}}}
}

func oneRoom() *allocationpb.AllocationRequest {
	request := wholeServer()
	ready := request.GameServerSelectors[0]
	ready.Counters = map[string]*allocationpb.CounterSelector{"rooms": {MinAvailable: 1}}
	allocated := &allocationpb.GameServerSelector{
		MatchLabels: ready.MatchLabels, Counters: ready.Counters, GameServerState: allocationpb.GameServerSelector_ALLOCATED,
	}
	request.GameServerSelectors = []*allocationpb.GameServerSelector{allocated, ready}
	request.Counters = map[string]*allocationpb.CounterAction{"rooms": {Action: wrapperspb.String("Increment"), Amount: wrapperspb.Int64(1)}}
	return request
}

func evenly(matches int, over time.Duration) (moments []time.Duration) {
	for i := range matches {
		moments = append(moments, over*time.Duration(i)/time.Duration(matches))
	}
	return moments
}

func (s *stage) started() (byCluster []int) {
	for _, fleet := range s.fleets {
		byCluster = append(byCluster, fleet.count().started)
	}
	return byCluster
}

func burstOf(matches int, over time.Duration, request *allocationpb.AllocationRequest) func(*stage, context.Context) (string, error) {
	return func(s *stage, ctx context.Context) (string, error) {
		before := s.started()
		var times []time.Duration
		var failed int
		for _, match := range s.play(ctx, stream{request: request, moments: evenly(matches, over), wait: patientWait}) {
			times = append(times, match.took)
			if match.failed {
				failed++
			}
		}
		pause(ctx, s.boot) // for servers that are started late
		return fmt.Sprintf("%d matches, %d failed; median %s, longest %s; servers started in each cluster: %v before, %v in all",
			matches, failed, formatDuration(percentile(times, 50)), formatDuration(slices.Max(times)), before, s.started()), ctx.Err()
	}
}

// measureSteady has three matches a second come at random, each for three boot times, and counts from the third boot time on.
func (s *stage) measureSteady(ctx context.Context) (string, error) {
	const rate = 3
	moments := poissonArrivals(2*rate*int(s.steady.Seconds()), rate, 0)
	moments = slices.DeleteFunc(moments, func(at time.Duration) bool { return at > s.steady })
	var idle time.Duration
	var measuring sync.WaitGroup
	measuring.Go(func() {
		pause(ctx, 3*s.boot)
		before := s.fleets[0].count().idle
		pause(ctx, s.steady-3*s.boot)
		idle = s.fleets[0].count().idle - before
	})
	var counted, waited, failed int
	for _, match := range s.play(ctx, stream{request: wholeServer(), moments: moments, wait: patientWait, length: 3 * s.boot}) {
		switch {
		case match.failed:
			failed++
		case match.at >= 3*s.boot && match.waited:
			waited++
		}
		if match.at >= 3*s.boot {
			counted++
		}
	}
	measuring.Wait()
	return fmt.Sprintf("%d matches, %d failed, %d servers started; after three boot times, %d of %d waited, and %.0f idle server-seconds",
		len(moments), failed, s.started()[0], waited, counted, idle.Seconds()), ctx.Err()
}

// fall has 40 matches give up before their servers come, and follows the Fleet to zero.
func fall(restart bool) func(*stage, context.Context) (string, error) {
	return func(s *stage, ctx context.Context) (string, error) {
		s.play(ctx, stream{request: wholeServer(), moments: evenly(40, 0), wait: s.boot * 3 / 4})
		fell := time.Now()
		figures := "servers after the matches gave up"
		if restart {
			if err := s.restartRouters(ctx); err != nil {
				return "", err
			}
			s.store.Kill()
			pause(ctx, 15*time.Second)
			s.store.Restart()
			figures += ", the routers restarted, and the store was away for 15 s and came back empty"
		}
		var steps []string
		for last := -1; last != 0 && time.Since(fell) < 5*time.Minute && ctx.Err() == nil; {
			if alive := s.fleets[0].count().alive; alive != last {
				last = alive
				steps = append(steps, fmt.Sprintf("%d at %.0f s", alive, time.Since(fell).Seconds()))
			}
			pause(ctx, 3*time.Second)
		}
		return figures + ": " + strings.Join(steps, ", "), ctx.Err()
	}
}

func (s *stage) measureUseless(ctx context.Context) (string, error) {
	backfill, mistyped, unlabelled := oneRoom(), wholeServer(), wholeServer()
	backfill.GameServerSelectors = backfill.GameServerSelectors[:1]
	mistyped.GameServerSelectors[0].MatchLabels["agones.dev/fleet"] = "arnea"
	unlabelled.GameServerSelectors[0].MatchLabels = map[string]string{"mode": "none"}
	var streams sync.WaitGroup
	for _, request := range []*allocationpb.AllocationRequest{backfill, mistyped, unlabelled} {
		streams.Go(func() { s.play(ctx, stream{request: request, moments: evenly(20, s.boot), wait: s.boot}) })
	}
	streams.Wait()
	return fmt.Sprintf("20 each of backfills, a mistyped fleet and a label that no Fleet has: %d servers started", s.started()[0]), ctx.Err()
}

// measureUnmatched names the Fleet, and a label that its servers lack.
func (s *stage) measureUnmatched(ctx context.Context) (string, error) {
	request := wholeServer()
	request.GameServerSelectors[0].MatchLabels["version"] = "none"
	var calls sync.WaitGroup
	calls.Go(func() { s.play(ctx, stream{request: request, moments: evenly(120, 2*time.Minute), wait: 3 * s.boot}) })
	pause(ctx, 4*s.boot)
	early := s.started()[0]
	calls.Wait()
	end := s.fleets[0].count()
	return fmt.Sprintf("a match a second for two minutes: %d servers started within four boot times, %d after that, and %d are left",
		early, end.started-early, end.alive), ctx.Err()
}
