package allocator_test

import (
	"fmt"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/allocatortest"
	"github.com/allocrouter/allocrouter/policy"
)

const batchWait = 500 * time.Millisecond

func TestFullClusterIsSkippedAndReturnedTo(t *testing.T) {
	inWorld(t, func(w *world) {
		a, _ := w.pair()
		a.SetFull(true)
		a.SetDelay(batchWait)
		router := w.router()
		stream := func(n int) []answer {
			return w.askAtOnce(n, func(i int) answer {
				time.Sleep(time.Duration(i) * 50 * time.Millisecond)
				return w.ask(router)
			})
		}
		for range 3 {
			w.wantServed(w.ask(router), "b", batchWait)
		}
		waited := 0
		for _, got := range stream(200) {
			waited += min(int(w.wantServed(got, "b", batchWait).took), 1)
		}
		if waited < 5 || waited > 10 {
			w.Errorf("in 10 s, %d requests asked the full cluster; want about one a second", waited)
		}
		want(w, "state", router.Status().Clusters[0].State, allocator.StateFull)
		want(w, "warnings", w.logged("level=WARN"), 0)

		a.SetFull(false)
		for _, got := range stream(80)[60:] {
			w.wantServed(got, "a", batchWait)
		}
	})
}

func TestOnlyARunOfFullAnswersIsRemembered(t *testing.T) {
	inWorld(t, func(w *world) {
		a, _ := w.pair()
		router := w.router()
		for range 5 {
			a.SetFull(true)
			w.wantServed(w.ask(router), "b", 0)
			w.wantServed(w.ask(router), "b", 0)
			a.SetFull(false)
			w.wantServed(w.ask(router), "a", 0)
		}
	})
}

func TestOneFleetBeingFullSaysNothingOfAnother(t *testing.T) {
	inWorld(t, func(w *world) {
		a, b := w.pair()
		b.AddServers(20, allocatortest.GameServer{Name: "duel", Labels: map[string]string{"agones.dev/fleet": "duel"}})
		router := w.router()
		for range 10 {
			w.wantServed(ask(w.Context(), router, fromFleet("duel")), "b", 0)
			w.wantServed(ask(w.Context(), router, fromFleet("arena")), "a", 0)
		}
		want(w, "calls to a", a.Calls(), 10+3)
	})
}

func TestClusterRememberedAsFullIsStillTried(t *testing.T) {
	inWorld(t, func(w *world) {
		a, b := w.pair()
		a.SetFull(true)
		router := w.router()
		for range 3 {
			w.ask(router)
		}
		a.SetFull(false)
		b.SetFull(true)
		want(w, "attempts", len(w.wantServed(w.ask(router), "a", 0).Attempts), 2)
	})
}

func TestPreferences(t *testing.T) {
	inWorld(t, func(w *world) {
		var set []policy.Policy
		for i, name := range []string{"us-1", "eu-1", "eu-2", "ap-1"} {
			p := w.cluster(name).Policy(int32(i), 1)
			p.Labels = map[string]string{"region": name[:2]}
			set = append(set, p)
		}
		router := w.routerFor(set)
		prefer := func(label string, only bool, values ...string) answer {
			return w.ask(router, allocator.Prefer(allocator.Preference{Label: label, Values: values, Only: only}))
		}
		want(w, "choice", w.wantServed(prefer("region", false, "eu", "ap"), "eu-1", 0).Choice, 1)
		want(w, "choice", w.wantServed(prefer("", true, "nowhere", "eu-2"), "eu-2", 0).Choice, 2)

		w.clusters[1].SetFull(true)
		w.wantServed(prefer("region", false, "eu", "ap"), "eu-2", 0)
		w.clusters[2].SetFull(true)
		want(w, "choice", w.wantServed(prefer("region", false, "eu", "ap"), "ap-1", 0).Choice, 2)
		want(w, "choice", w.wantServed(prefer("region", false, "eu"), "us-1", 0).Choice, 0)

		w.wantError(prefer("region", true, "eu"), allocator.ErrNoCapacity, codes.ResourceExhausted)
		w.wantError(prefer("region", true, "mars"), allocator.ErrNoPolicy, codes.FailedPrecondition, "mars")
		w.wantError(prefer("region", true), allocator.ErrNoPolicy, codes.FailedPrecondition, "no fallback")
		w.wantError(prefer("region", false, make([]string, 65)...), allocator.ErrInvalidRequest, codes.InvalidArgument, "the limit is 64")
	})
}

func TestRegionsByLatency(t *testing.T) {
	type pings = map[string]time.Duration
	for name, test := range map[string]struct {
		players []pings
		limit   time.Duration
		want    string
	}{
		"the worst-off outweighs the mean": {[]pings{{"eu": 10, "us": 80}, {"eu": 10, "us": 80}, {"eu": 120, "us": 90}}, 0, "[us eu]"},
		"a tie goes to the next worst":     {[]pings{{"eu": 90, "us": 90}, {"eu": 50, "us": 20}}, 0, "[us eu]"},
		"the limit is inclusive":           {[]pings{{"eu": 100, "us": 101}}, 100, "[eu]"},
		"unmeasured or unreachable":        {[]pings{{"eu": 5, "us": 50, "ap": -1}, {"us": 50, "ap": 5}}, 0, "[us]"},
		"a player without pings":           {[]pings{{"eu": 5}, nil}, 0, "[eu]"},
		"no players":                       {nil, 0, "[]"},
	} {
		want(t, name, fmt.Sprint(allocator.RegionsByLatency(test.players, test.limit)), test.want)
	}
}
