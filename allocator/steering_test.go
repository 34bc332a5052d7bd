package allocator_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/allocatortest"
	"github.com/allocrouter/allocrouter/policy"
)

const ms = time.Millisecond

// regions starts clusters that are named after their regions, the cheapest first.
func (w *world) regions(names ...string) *allocator.Router {
	var set []policy.Policy
	for i, name := range names {
		p := w.cluster(name).Policy(int32(i), 1)
		p.Labels = map[string]string{"region": name}
		set = append(set, p)
	}
	return w.routerFor(set)
}

func within(label string, pings ...map[string]time.Duration) grpc.CallOption {
	steps := []allocator.LatencyStep{{Limit: 50 * ms, For: 10 * time.Second}, {Limit: 100 * ms}}
	return allocator.WithinLatency(allocator.Latency{Label: label, Pings: pings, Steps: steps})
}

func TestTheCheapestClusterThatIsCloseEnough(t *testing.T) {
	type pings = map[string]time.Duration
	inWorld(t, func(w *world) {
		router := w.regions("far", "onprem", "spot")
		usual := within("region", pings{"spot": 20 * ms, "onprem": 21 * ms, "far": 30 * ms},
			pings{"spot": 9 * ms, "onprem": 50 * ms, "far": 80 * ms})
		want(w, "step", w.wantServed(w.ask(router, usual), "onprem", 0).Choice, 1)
		w.wantServed(ask(allocator.OutgoingContext(w.Context(), usual), router, &request{}), "onprem", 0)
		want(w, "a step with no cluster", w.wantServed(w.ask(router, within("region", pings{"far": 80 * ms, "mars": ms})), "far", 0).Choice, 2)

		w.clusters[1].SetFull(true)
		w.wantServed(w.ask(router, usual), "spot", 0)
		w.clusters[2].SetFull(true)
		w.wantError(w.ask(router, usual), allocator.ErrNoCapacity, codes.ResourceExhausted)
		widened := w.wantServed(ask(allocator.OutgoingContext(w.Context(), usual, waitLong), router, &request{}), "far", 10*time.Second)
		want(w, "step and wait", fmt.Sprint(widened.Choice, widened.took), "2 10s")
	})
}

func TestNoRegionIsToldFromABrokenPolicy(t *testing.T) {
	type pings = map[string]time.Duration
	inWorld(t, func(w *world) {
		router := w.regions("eu")
		w.wantError(w.ask(router, within("region", pings{"eu": 101 * ms}), waitLong), allocator.ErrNoRegion, codes.FailedPrecondition, "eu=101ms")
		w.wantError(w.ask(router, within("region", pings{"eu": ms}, pings{"us": ms})),
			allocator.ErrNoRegion, codes.FailedPrecondition, "every player")
		w.wantError(w.ask(router, within("zone", pings{"eu": ms})), allocator.ErrNoPolicy, codes.FailedPrecondition, `the label "zone"`)
		w.wantError(ask(w.Context(), router, &request{Namespace: "x"}, within("region")), allocator.ErrNoPolicy, codes.FailedPrecondition)
		w.wantError(w.ask(router, allocator.WithinLatency(allocator.Latency{})), allocator.ErrInvalidRequest, codes.InvalidArgument, "steps")
	})
}

func TestAPreferenceLabelThatNoPolicyHasIsReported(t *testing.T) {
	inWorld(t, func(w *world) {
		router := w.regions("eu")
		for range 3 {
			w.wantServed(w.ask(router, allocator.Prefer(allocator.Preference{Label: "regoin", Values: []string{"eu"}})), "eu", 0)
		}
		want(w, "logged", w.logged("regoin"), 1)
		want(w, "in the status", strings.Contains(fmt.Sprint(router.Status().Problems), `"regoin", which no policy there has`), true)
		w.pass(11 * time.Minute)
		want(w, "problems once nobody asks for it", len(router.Status().Problems), 0)
	})
}

func TestBackfillsReachADrainedOrCappedCluster(t *testing.T) {
	inWorld(t, func(w *world) {
		a, b := w.pair()
		c := w.cluster("c")
		capped := c.Policy(2, 1)
		capped.Steering.MaxShare = 1e-9
		router := w.routerFor([]policy.Policy{a.Policy(0, 1), b.Policy(1, 0), capped})
		for _, cluster := range w.clusters {
			cluster.AddServers(1, withSeats(9))
			in := allocator.InCluster(cluster.Name())
			w.wantServed(ask(w.Context(), router, backfillRequest("p"), in), cluster.Name(), 0)
			w.wantServed(ask(allocator.OutgoingContext(w.Context(), in), router, backfillRequest("q")), cluster.Name(), 0)
		}
		w.wantError(ask(w.Context(), router, roomRequest(), allocator.InCluster("b")),
			allocator.ErrNoPolicy, codes.FailedPrecondition, "is drained")
		w.wantError(w.ask(router, allocator.InCluster("c")), allocator.ErrNoCapacity, codes.ResourceExhausted, "max-share")
		w.wantError(w.ask(router, allocator.InCluster("x")), allocator.ErrNoPolicy, codes.FailedPrecondition, `names the cluster "x"`)
		a.SetFull(true)
		want(w, "clusters asked", len(w.ask(router, allocator.InCluster("a")).Attempts), 1)
	})
}

// askKeys makes n calls whose keys start with prefix. Keys fix the draws, so the shares cannot flake.
func (w *world) askKeys(router *allocator.Router, prefix string, n int) (answers []answer) {
	for i := range n {
		answers = append(answers, w.ask(router, key(fmt.Sprint(prefix, i))))
	}
	return answers
}

func TestMaxShare(t *testing.T) {
	inWorld(t, func(w *world) {
		endless := allocatortest.WithEndlessServers()
		main, canary := w.cluster("main", endless), w.cluster("canary", endless)
		capped := canary.Policy(0, 5)
		capped.Steering.MaxShare = 0.05
		set := []policy.Policy{main.Policy(0, 95), capped}
		router := w.routerFor(set)
		usual := w.askKeys(router, "m", 1000)
		wantBetween(w, "of 1,000, while the main cluster has room", count(usual, servedBy("canary")), 35, 65)

		main.SetFull(true)
		for i, got := range w.askKeys(w.routerFor(set), "m", 1000) {
			want(w, "another router's decision, once it is full", got.Cluster == "canary", usual[i].Cluster == "canary")
		}
		wantBetween(w, "of 400, alone", count(w.askKeys(w.routerFor(set[1:]), "m", 400), servedBy("canary")), 8, 32)
		want(w, "status", router.Status().Clusters[1].MaxShare, 0.05)
	})
}

func TestRampUp(t *testing.T) {
	for name, interrupt := range map[string]func(a *allocatortest.Cluster, set func(weight int64), out bool){
		"after an outage": func(a *allocatortest.Cluster, _ func(int64), out bool) { a.SetDown(out) },
		"after a hang":    func(a *allocatortest.Cluster, _ func(int64), out bool) { a.SetHung(out) },
		"after a drain": func(_ *allocatortest.Cluster, set func(int64), out bool) {
			set(map[bool]int64{true: 0, false: 1}[out])
		},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				a, b := w.pair()
				weighted := func(weight int64) policy.Update {
					p := a.Policy(0, weight)
					p.Steering.RampUp = 5 * time.Minute
					return policies(p, b.Policy(1, 1))
				}
				source := newFeed(weighted(1))
				set := func(weight int64) { source <- weighted(weight) }
				router := w.routerFrom(source, allocatortest.Secrets(a, b))
				want(w, "of 20, at the start", count(w.askKeys(router, "start", 20), servedBy("a")), 20)

				interrupt(a, set, true)
				w.stream(5*time.Second, time.Second, func(int) answer { return w.askWithin(2*time.Second, router) })
				interrupt(a, set, false)
				w.stream(5*time.Second, time.Second, func(int) answer { return w.ask(router) })
				wantBetween(w, "of 100, at first", count(w.askKeys(router, "first", 100), servedBy("a")), 0, 6)
				b.SetFull(true)
				want(w, "of 10, when nothing else can serve", count(w.askKeys(router, "last", 10), servedBy("a")), 10)
				b.SetFull(false)

				w.pass(146 * time.Second)
				wantBetween(w, "of 200, half way", count(w.askKeys(router, "half", 200), servedBy("a")), 80, 120)
				status := router.Status().Clusters[0]
				want(w, "status", fmt.Sprintf("%s %.1f", status.State, status.RampProgress), "ramping 0.5")
				w.pass(155 * time.Second)
				want(w, "of 50, at the end", count(w.askKeys(router, "end", 50), servedBy("a")), 50)
			})
		})
	}
}

func TestMaxLatency(t *testing.T) {
	inWorld(t, func(w *world) {
		a, b := w.pair()
		limited := a.Policy(0, 1)
		limited.Steering.MaxLatency = 2 * time.Second
		router := w.routerFor([]policy.Policy{limited, b.Policy(1, 1)})
		call := func(int) answer { return w.ask(router) }
		a.SetDelay(6 * time.Second)
		later := w.stream(40*time.Second, 200*ms, call)[50:]
		wantBetween(w, "trials in 30 s", count(later, servedBy("a")), 3, 12)
		want(w, "state", router.Status().Clusters[0].State, allocator.StateSlow)
		b.SetFull(true)
		w.wantServed(call(0), "a", 6*time.Second)

		b.SetFull(false)
		a.SetDelay(time.Second)
		back := w.stream(10*time.Second, 200*ms, call)[30:]
		want(w, "once it is fast again", count(back, servedBy("a")), len(back))
		want(w, "state", router.Status().Clusters[0].State, allocator.StateReady)
	})
}
