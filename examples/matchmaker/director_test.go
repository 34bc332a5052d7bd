package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/allocatortest"
	"github.com/allocrouter/allocrouter/policy"
)

// world is a director with three fake clusters. They are on an in-memory
// network, so that in a synctest bubble its pauses and timeouts take no time.
type world struct {
	*director
	eu, us, asia      *allocatortest.Cluster
	tickets, released []*ticket
}

func (w *world) play(t *testing.T, tickets []*ticket) {
	w.tickets = tickets
	w.released = w.run(t.Context(), tickets)
}

func newWorld(t *testing.T, euOptions ...allocatortest.Option) *world {
	t.Helper()
	network := allocatortest.NewNetwork()
	start := func(name string, opts ...allocatortest.Option) *allocatortest.Cluster {
		return allocatortest.New(t, name, append(opts, allocatortest.WithServers(10), allocatortest.WithNetwork(network))...)
	}
	eu, us, asia := start("eu", euOptions...), start("us"), start("asia")
	log := slog.New(slog.NewTextHandler(t.Output(), nil))
	router, err := allocator.New(t.Context(),
		policy.Static(regionPolicy(eu), regionPolicy(us), regionPolicy(asia)), allocatortest.Secrets(eu, us, asia),
		allocator.WithDialOptions(network.DialOption()), allocator.WithLogger(log))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { router.Close() })
	return &world{director: &director{router: router, fleet: "arena", log: log}, eu: eu, us: us, asia: asia}
}

// expect checks the director's account against the clusters' own ledgers.
func (w *world) expect(t *testing.T, want string) {
	t.Helper()
	assigned := 0
	for _, player := range w.tickets {
		if player.server != "" {
			assigned++
		}
	}
	got := fmt.Sprintf("assigned %d, released %d, servers eu %d, us %d, asia %d",
		assigned, len(w.released), len(w.eu.Allocated()), len(w.us.Allocated()), len(w.asia.Allocated()))
	if got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

// players returns n tickets with the same pings, in milliseconds.
func players(n int, pings map[string]time.Duration) (tickets []*ticket) {
	for i := range n {
		t := &ticket{id: fmt.Sprint(i), pings: map[string]time.Duration{}}
		for region, ping := range pings {
			t.pings[region] = ping * time.Millisecond
		}
		tickets = append(tickets, t)
	}
	return tickets
}

var fromEurope = map[string]time.Duration{"eu": 20, "us": 100, "asia": 250}

func TestFaults(t *testing.T) {
	const (
		inEU    = "assigned 4, released 0, servers eu 1, us 0, asia 0"
		inUS    = "assigned 4, released 0, servers eu 0, us 1, asia 0"
		nowhere = "assigned 0, released 4, servers eu 0, us 0, asia 0"
	)
	for name, test := range map[string]struct {
		fault func(*world)
		want  string
	}{
		"none":                    {func(*world) {}, inEU},
		"the nearest is full":     {func(w *world) { w.eu.SetFull(true) }, inUS},
		"the nearest is down":     {func(w *world) { w.eu.SetDown(true) }, inUS},
		"a reply is lost":         {func(w *world) { w.eu.LoseReplies(1) }, inEU},
		"only a far one has room": {func(w *world) { w.eu.SetFull(true); w.us.SetFull(true) }, nowhere},
		"room comes during the wait": {func(w *world) {
			w.eu.SetFull(true)
			w.us.SetFull(true)
			time.AfterFunc(maxWait/2, func() { w.eu.SetFull(false) })
		}, inEU},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				w := newWorld(t)
				test.fault(w)
				w.play(t, players(matchSize, fromEurope))
				w.expect(t, test.want)
			})
		})
	}
}

func TestMatchesAreAllocatedAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t)
		w.eu.SetDelay(time.Second)
		began := time.Now()
		w.play(t, players(5*matchSize, fromEurope))
		w.expect(t, "assigned 20, released 0, servers eu 5, us 0, asia 0")
		if took := time.Since(began); took >= 2*time.Second {
			t.Errorf("five allocations of a second each took %v", took)
		}
	})
}

func TestMatchFindsItsServerAfterSpoiltAnswers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		// The cluster does its work, and a proxy spoils every answer of the first second.
		var mended atomic.Bool
		spoil := func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
			if reply, err := handle(ctx, req); mended.Load() {
				return reply, err
			}
			return nil, status.Error(codes.Internal, "bad gateway")
		}
		w := newWorld(t, allocatortest.WithInterceptor(spoil))
		taken := make(chan string, 1)
		time.AfterFunc(time.Second, func() {
			taken <- w.eu.Allocated()[0].Name
			mended.Store(true)
		})
		w.play(t, players(matchSize, map[string]time.Duration{"eu": 20}))
		first := <-taken
		w.expect(t, "assigned 4, released 0, servers eu 1, us 0, asia 0")
		if got := w.tickets[0].server; got != first {
			t.Errorf("the match is on %q, want %q", got, first)
		}
	})
}

func TestHopelessMatchIsReleasedAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t)
		began := time.Now()
		w.play(t, players(matchSize, map[string]time.Duration{"africa": 20}))
		w.expect(t, "assigned 0, released 4, servers eu 0, us 0, asia 0")
		if time.Since(began) > 0 {
			t.Error("a match waited for a region that has no policy")
		}
	})
}

func TestTicketsWithoutAMatchAreReleased(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t)
		tooFar := players(matchSize, map[string]time.Duration{"eu": 900})
		w.play(t, append(players(matchSize+1, fromEurope), tooFar...))
		w.expect(t, "assigned 4, released 5, servers eu 1, us 0, asia 0")
	})
}

func TestEmptySeatIsBackfilledByAPlayerWhoIsNearEnough(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t)
		tooFar := players(1, map[string]time.Duration{"eu": 200, "us": 20})
		tickets := slices.Concat(tooFar, players(matchSize+2, fromEurope))
		tickets[1].left = true
		w.play(t, tickets)
		w.expect(t, "assigned 4, released 3, servers eu 1, us 0, asia 0")
		newcomer := tickets[matchSize+1]
		server := w.eu.Allocated()[0]
		if newcomer.server != server.Name || server.Annotations["backfill"] != newcomer.id {
			t.Errorf("the newcomer is on %q, and the server is %+v", newcomer.server, server)
		}
	})
}

func TestCancelledMatchGivesItsServerBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t)
		tickets := players(matchSize, fromEurope)
		tickets[0].left = true
		tickets[1].left = true
		w.play(t, tickets)
		w.expect(t, "assigned 0, released 4, servers eu 1, us 0, asia 0")
		if labels := w.eu.Allocated()[0].Labels; labels["allocrouter/orphan"] != "true" {
			t.Errorf("the server is not marked for the reaper: %v", labels)
		}
	})
}

func TestSignalEndsTheWaits(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	var out strings.Builder
	err := run(ctx, settings{regions: "eu", fleet: "none", tickets: matchSize}, &out)
	if !errors.Is(err, context.DeadlineExceeded) || !strings.Contains(out.String(), allocator.ErrClosed.Error()) {
		t.Errorf("it ended with %v after:\n%s", err, &out)
	}
}

func TestDemoEndsByItself(t *testing.T) {
	var out strings.Builder
	if err := run(t.Context(), settings{regions: "eu,us,asia", fleet: "arena", tickets: 24}, &out); err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{"cluster=us choice=2", "msg=cancelled", "msg=backfill", "assigned=20 released=4"} {
		if !strings.Contains(out.String(), want) {
			t.Errorf("the log lacks %q:\n%s", want, &out)
		}
	}
}
