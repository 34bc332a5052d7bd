package redisstore_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/store"
	"github.com/allocrouter/allocrouter/internal/devtools/valkeytest"
)

// situations are what routers need a store for. Package allocator checks their exact times, on a fake clock.
var situations = map[string]func(*world){
	"keys through three routers at once":     keysThroughThreeRouters,
	"a restart after the preference changed": restartAfterThePreferenceChanged,
	"rooms repeated through a new router":    roomsRepeatedThroughANewRouter,
	"a router killed with calls in flight":   routerKilledWithCallsInFlight,
	"a router stopped with searches open":    routerStoppedWithSearchesOpen,
	"what a key costs the cluster":           whatAKeyCostsTheCluster,
	"find and release through other routers": findAndReleaseThroughOtherRouters,
	"beside a router without the store":      besideARouterWithoutTheStore,
}

// runSituations runs them side by side whatever -parallel is, since they mostly wait.
func runSituations(t *testing.T, url string) {
	var running sync.WaitGroup
	for name, situation := range situations {
		running.Go(func() {
			t.Run(name, func(t *testing.T) { situation(newWorld(t, url)) })
		})
	}
	running.Wait()
}

func TestRoutersOnOneServer(t *testing.T) {
	t.Parallel()
	runSituations(t, valkeytest.Start(t, valkeytest.Options{Password: password}).URL())
}

func TestRoutersThroughASentinelFailover(t *testing.T) {
	t.Parallel()
	sentinel := valkeytest.StartSentinel(t, valkeytest.Options{Password: password})
	failoverThatLosesWrites(newWorld(t, sentinel.URL()), sentinel.StopReplication, sentinel.Failover)
	runSituations(t, sentinel.URL())
}

func TestRoutersThroughAClusterFailover(t *testing.T) {
	t.Parallel()
	cluster := valkeytest.StartCluster(t, valkeytest.Options{Password: password})
	failoverThatLosesWrites(newWorld(t, cluster.URL()), cluster.StopReplication, cluster.Failover)
	runSituations(t, cluster.URL())
}

func TestRoutersThroughARestartFromASnapshot(t *testing.T) {
	t.Parallel()
	server := valkeytest.Start(t, valkeytest.Options{})
	failoverThatLosesWrites(newWorld(t, server.URL()), func() { server.Do("SAVE") }, server.Restart)
}

// failoverThatLosesWrites has the store forget that servers went to their callers, and remember their attempts.
func failoverThatLosesWrites(w *world, stopKeepingWrites, failOver func()) {
	const calls = 40 // so that some records are on the node of a Cluster that fails
	first, second := w.router(), w.router()
	before := allocateKeys(first, calls)
	w.inFlight(calls, func(int) { first.allocate(anyServer(), "") }, stopKeepingWrites)
	first.kill()
	failOver()
	atOnce(calls, func(i int) { second.allocate(anyServer(), fmt.Sprint("during-", i)) })

	eventually(w, "the forgotten servers to be found", func() bool {
		status := second.Status()
		found := w.reported(allocator.OrphanUnmarked) + w.reported(allocator.OrphanMarked)
		return found > 0 && status.OrphanSearches == 0 && status.Store.Error == ""
	})
	want(w, "servers in play that were marked", len(w.marked()), 0)
	want(w, "the keys keep their servers", slices.Equal(allocateKeys(second, calls), before), true)
	want(w, "servers taken", w.taken(), 3*calls)
}

// allocateKeys asks for the keys "0" to n-1 at once, and returns their servers.
func allocateKeys(r *router, n int) []string {
	servers := make([]string, n)
	atOnce(n, func(i int) { servers[i] = r.allocate(anyServer(), fmt.Sprint(i)) })
	return servers
}

func keysThroughThreeRouters(w *world) {
	routers := []*router{w.router(), w.router(), w.router()}
	var servers [30][3]string
	atOnce(90, func(i int) { servers[i/3][i%3] = routers[i%3].allocate(anyRoom(), fmt.Sprint(i/3)) })
	for _, told := range servers {
		want(w, "what a key's callers were told", told, [3]string{told[0], told[0], told[0]})
	}
	want(w, "rooms taken", w.taken(), 30)
}

func restartAfterThePreferenceChanged(w *world) {
	w.preferred.SetFull(true)
	first := w.router()
	before := allocateKeys(first, 20)
	first.Close()
	w.preferred.SetFull(false)
	want(w, "the keys keep their servers", slices.Equal(allocateKeys(w.router(), 20), before), true)
	want(w, "servers in the fallback", len(w.fallback.Allocated()), 20)
	want(w, "servers taken", w.taken(), 20)
}

func roomsRepeatedThroughANewRouter(w *world) {
	for _, r := range []*router{w.router(), w.router()} {
		atOnce(12, func(i int) { r.allocate(anyRoom(), fmt.Sprint(i)) })
		want(w, "rooms taken", w.taken(), 12)
	}
}

func routerKilledWithCallsInFlight(w *world) {
	victim, _ := w.router(), w.router()
	inPlay := victim.allocate(anyServer(), "")
	w.inFlight(10, func(i int) {
		_, err := victim.Allocate(w.Context(), anyServer(), keyOption(strings.Repeat("k", i%2*i))...)
		want(w, "a killed router failed its call", err != nil, true)
	}, victim.kill)
	killedAt := time.Now()
	eventually(w, "ten marks", func() bool { return w.reported(allocator.OrphanMarked) == 10 })
	w.Logf("they were marked after %v", time.Since(killedAt).Round(100*time.Millisecond))
	want(w, "servers marked", len(w.marked()), 10)
	want(w, "the server in play is marked", slices.Contains(w.marked(), inPlay), false)
}

func routerStoppedWithSearchesOpen(w *world) {
	first := w.router()
	ctx, leave := context.WithCancel(w.Context())
	defer leave()
	w.inFlight(5, func(int) { _, _ = first.Allocate(ctx, anyServer()) }, func() {
		w.preferred.SetSilent(true)
		leave()
	})
	want(w, "searches open", first.Status().OrphanSearches, 5)
	first.Close()
	w.preferred.SetSilent(false)

	w.router()
	eventually(w, "five marks", func() bool { return w.reported(allocator.OrphanMarked) == 5 })
	want(w, "servers marked", len(w.marked()), 5)
	want(w, "searches that ended unresolved", w.reported(allocator.OrphanUnresolved), 0)
}

func whatAKeyCostsTheCluster(w *world) {
	// A store vouches for a new key once it has been whole for a key's lifetime.
	const lifetime = time.Second
	r := w.router(allocator.WithKeyLifetime(lifetime))
	eventually(w, "the store to have been whole for long enough", func() bool {
		record, err := r.store.Load(w.Context(), store.ID{})
		return err == nil && record.WholeFor > 2*lifetime
	})
	r.allocate(anyRoom(), "match")
	want(w, "requests", w.preferred.Calls(), 1)
	want(w, "selectors", w.preferred.Scans(), len(anyRoom().GetGameServerSelectors()))
}

func findAndReleaseThroughOtherRouters(w *world) {
	giver, other := w.router(), w.router()
	given := giver.allocate(anyServer(), "match")
	found, err := other.Find(w.Context(), "", "match")
	want(w, "Find's error", err, nil)
	want(w, "the server found", found.Server.GetGameServerName(), given)

	want(w, "Release's error", other.Release(w.Context(), allocator.ByKey("", "match")), nil)
	want(w, "the server is marked", slices.Equal(w.marked(), []string{given}), true)
	_, err = giver.Find(w.Context(), "", "match")
	want(w, "the key is forgotten", errors.Is(err, allocator.ErrNotFound), true)
	want(w, "the key gets its old server", giver.allocate(anyServer(), "match") == given, false)
}

// A router of the first release has no store, and knows keys and attempts by their labels alone.
func besideARouterWithoutTheStore(w *world) {
	old, victim, heir := w.routerWith(), w.router(), w.router()
	given := heir.allocate(anyServer(), "given")
	want(w, "a new router's key through the old one", old.allocate(anyServer(), "given"), given)

	// The old router gives out the server of a dead router's open attempt, and the store never hears of that.
	var inPlay string
	w.inFlight(1, func(int) { _, _ = victim.Allocate(w.Context(), anyServer(), keyOption("open")...) }, func() {
		victim.kill()
		inPlay = old.allocate(anyServer(), "open")
	})
	want(w, "servers taken", w.taken(), 2)
	calls := w.preferred.Calls()
	eventually(w, "the attempt to be taken over and settled", func() bool {
		return w.preferred.Calls() > calls && heir.Status().OrphanSearches == 0
	})
	want(w, "the server in play is marked", slices.Contains(w.marked(), inPlay), false)
}
