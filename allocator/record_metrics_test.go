package allocator_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/allocatortest"
	"github.com/allocrouter/allocrouter/allocator/store/storetest"
	"github.com/allocrouter/allocrouter/mtls"
	"github.com/allocrouter/allocrouter/policy"
)

func (w *world) wantSeries(series, wanted map[string]int64) {
	w.Helper()
	for name, value := range wanted {
		if got, ok := series["allocrouter."+name]; !ok || got != value {
			w.Errorf("%s is %d (present: %t), want %d", name, got, ok, value)
		}
	}
}

// blueCluster starts a cluster that has servers of the fleet "blue" only.
func (w *world) blueCluster(name string, servers int) {
	blue := allocatortest.GameServer{Labels: map[string]string{"agones.dev/fleet": "blue"}}
	w.cluster(name, allocatortest.WithServers(0)).AddServers(servers, blue)
}

func TestSeriesExistBeforeTheirFirstEvent(t *testing.T) {
	inWorld(t, func(w *world) {
		a, b := w.pair()
		a.SetDown(true)
		option, read := w.meter()
		router := w.routerFor([]policy.Policy{a.Policy(1, 0), b.Policy(1, 100)}, option)
		w.wantSeries(read(), map[string]int64{
			"calls{result=unavailable}":                             0,
			"calls{result=allocated}":                               0,
			"attempts{cluster=b,namespace=default,outcome=unknown}": 0,
			"failovers{cluster=b,namespace=default}":                0,
			"ejections{cluster=b,namespace=default}":                0,
			"orphans{cluster=b,namespace=default,state=marked}":     0,
			"cluster.drained{cluster=a,namespace=default}":          1,
			"cluster.drained{cluster=b,namespace=default}":          0,
			"config.info{hash=" + router.Status().ConfigHash + "}":  1,
		})
		w.ask(router)
		w.wantSeries(read(), map[string]int64{"calls{result=allocated}": 1, "attempts{cluster=b,namespace=default,outcome=allocated}": 1})
	})
}

func TestFullNamesTheSelectors(t *testing.T) {
	inWorld(t, func(w *world) {
		w.blueCluster("a", 2)
		w.blueCluster("b", 100)
		option, read := w.meter()
		router := w.router(option)
		send := func(fleet string, calls int) {
			for range calls {
				ask(w.Context(), router, fromFleet(fleet))
			}
		}
		states := func() (text string) {
			for _, cluster := range router.Status().Clusters {
				text += fmt.Sprint(cluster.State, cluster.FullFor, " ")
			}
			return text
		}
		send("blue", 1)
		send("bleu", 5)
		want(w, "after a mistyped fleet", states(), "ready[agones.dev/fleet=bleu] ready[agones.dev/fleet=bleu] ")
		send("blue", 4)
		want(w, "once a has run out", states(), "full[agones.dev/fleet=bleu agones.dev/fleet=blue] ready[agones.dev/fleet=bleu] ")

		want(w, "fleets", fmt.Sprint(router.Status().Fleets),
			"[{default bleu {0 5 0} map[a:{0 5 0} b:{0 5 0}]} {default blue {5 0 0} map[a:{2 3 0} b:{3 0 0}]}]")
		w.wantSeries(read(), map[string]int64{
			"fleet.calls{fleet=bleu,namespace=default,result=no_capacity}":               5,
			"fleet.calls{fleet=blue,namespace=default,result=failed}":                    0,
			"fleet.attempts{cluster=a,fleet=blue,namespace=default,outcome=no_capacity}": 3,
			"fleet.attempts{cluster=b,fleet=blue,namespace=default,outcome=allocated}":   3,
		})
		want(w, "recently allocated", slices.Max(router.Status().Clusters[1].AllocatedHistory), 3)
		w.pass(6 * time.Minute)
		want(w, "later", states(), "ready[] ready[] ")
		want(w, "fleets later", len(router.Status().Fleets), 0)
	})
}

func TestMistypedFleetsDoNotCrowdOutRealOnes(t *testing.T) {
	inWorld(t, func(w *world) {
		w.blueCluster("a", 1)
		option, read := w.meter()
		router := w.router(option)
		for i := range 300 {
			ask(w.Context(), router, fromFleet(fmt.Sprint("typo-", i)))
		}
		ask(w.Context(), router, fromFleet("blue"))
		w.wantSeries(read(), map[string]int64{
			"fleet.calls{fleet=blue,namespace=default,result=allocated}":      1,
			"fleet.calls{fleet=(other),namespace=(other),result=no_capacity}": 300 - 32,
		})

		w.pass(20 * time.Minute)
		ask(w.Context(), router, fromFleet("empty"))
		series := read()
		w.wantSeries(series, map[string]int64{
			"fleet.calls{fleet=blue,namespace=default,result=allocated}":    1,
			"fleet.calls{fleet=empty,namespace=default,result=no_capacity}": 1,
		})
		want(w, "series of mistyped fleets", strings.Count(fmt.Sprint(series), "typo"), 0)
	})
}

func TestQueuesAreInTheStatusAndTheMetrics(t *testing.T) {
	inWorld(t, func(w *world) {
		w.cluster("a", allocatortest.WithServers(0))
		option, read := w.meter()
		router := w.router(option)
		for range 3 {
			go ask(w.Context(), router, fromFleet("blue"), allocator.WaitForCapacity(time.Minute))
		}
		w.pass(7 * time.Second)
		want(w, "queues", fmt.Sprint(router.Status().Queues), "[{default blue 3 7s}]")
		const depth, oldest = "queue.depth{fleet=blue,namespace=default}", "queue.oldest_wait{fleet=blue,namespace=default}"
		w.wantSeries(read(), map[string]int64{depth: 3, oldest: 7})
		w.pass(time.Minute)
		want(w, "queues later", len(router.Status().Queues), 0)
		w.wantSeries(read(), map[string]int64{depth: 0, oldest: 0})
	})
}

func TestTheStoreIsInTheStatusAndTheMetrics(t *testing.T) {
	inWorld(t, func(w *world) {
		w.cluster("a")
		memory := storetest.NewMemory()
		option, read := w.meter()
		router := w.router(option, allocator.WithStore(memory))
		w.ask(router, key("1"))
		w.wantSeries(read(), map[string]int64{"store.up{}": 1})

		memory.SetState(storetest.Down)
		w.ask(router, key("2"))
		w.wantSeries(read(), map[string]int64{"store.up{}": 0})
		if away := router.Status().Store; away.Error == "" || away.AwaySince.IsZero() {
			w.Errorf("the store's status is %+v", away)
		}

		memory.SetState(storetest.Up)
		w.pass(time.Minute)
		w.wantSeries(read(), map[string]int64{"store.up{}": 1, "store.emptied{}": 0})

		memory.Empty()
		w.pass(time.Second) // until the next check
		w.wantSeries(read(), map[string]int64{"store.emptied{}": time.Now().Unix()})
	})
}

func TestAReloadSaysWhatChanged(t *testing.T) {
	inWorld(t, func(w *world) {
		a, b := w.pair()
		c := w.cluster("c")
		source := newFeed(policies(a.Policy(1, 100), b.Policy(2, 100)))
		router := w.routerFrom(source, allocatortest.Secrets(a, b, c))
		first := router.Status().ConfigHash
		reordered := []policy.Policy{b.Policy(2, 100), a.Policy(1, 100)}
		want(w, "another replica's hash", w.routerFor(reordered).Status().ConfigHash, first)
		want(w, "equal despite another timeout",
			w.routerFor(reordered, allocator.WithTimeouts(time.Second, 0)).Status().ConfigHash == first, false)

		source <- policies(a.Policy(1, 0), c.Policy(2, 100))
		w.pass(time.Second)
		second := router.Status().ConfigHash
		want(w, "equal despite the reload", second == first, false)
		want(w, "the changes", w.logged(`changes="[default/a: weight 100 to 0 default/c: added default/b: removed]"`), 1)
		want(w, "the hash in the log", w.logged(second), 1)
	})
}

func TestAnOrphansLogLineTellsTheNamespacesApart(t *testing.T) {
	inWorld(t, func(w *world) {
		a := w.cluster("a")
		p := a.Policy(1, 100)
		p.Namespace = "matchmaking"
		secret := a.Secret()
		secret.Namespace = p.Namespace
		router := w.routerFrom(policy.Static(p), mtls.Static(secret), allocator.WithOrphanSearch(time.Second, 0))
		goDownAfterAllocating(a)
		ask(w.Context(), router, &request{Namespace: "matchmaking"})
		w.pass(time.Minute)
		want(w, "lines", w.logged("namespace=matchmaking targetNamespace="+p.TargetNamespace), 2)
	})
}
