package autoscale_test

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/allocatortest"
	"github.com/allocrouter/allocrouter/allocator/autoscale"
	"github.com/allocrouter/allocrouter/allocator/store/storetest"
	"github.com/allocrouter/allocrouter/policy"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	token = "0123456789abcdef"
	boot  = 10 * time.Second
)

type (
	request  = allocationpb.AllocationRequest
	selector = allocationpb.GameServerSelector
	spec     = allocatortest.FleetSpec
)

// world is three routers with a store, and clusters that answer in batches as Agones does, on synctest's clock.
// The routers take turns at both the matches and the webhook.
type world struct {
	*testing.T
	network  *allocatortest.Network
	store    *storetest.Memory
	clusters []*allocatortest.Cluster
	policies []policy.Policy

	mu       sync.Mutex
	routers  []*allocator.Router
	handlers []http.Handler
	turn     int
}

func inWorld(t *testing.T, test func(w *world)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		w := &world{T: t, network: allocatortest.NewNetwork(), store: storetest.NewMemory()}
		w.store.SetWholeFor(time.Hour)
		w.store.SetLatency(time.Millisecond)
		test(w)
	})
}

// cluster adds one that is dearer than those before it.
func (w *world) cluster(name string, opts ...allocatortest.Option) *allocatortest.Cluster {
	defaults := []allocatortest.Option{
		allocatortest.WithNetwork(w.network), allocatortest.WithServers(0), allocatortest.WithBatches(500 * time.Millisecond),
	}
	c := allocatortest.New(w, name, append(defaults, opts...)...)
	w.policies = append(w.policies, c.Policy(int32(len(w.clusters)), 100))
	w.clusters = append(w.clusters, c)
	return c
}

func (w *world) newRouter(opts ...allocator.Option) *allocator.Router {
	router, err := allocator.New(w.Context(), policy.Static(w.policies...), allocatortest.Secrets(w.clusters...), append(opts,
		allocator.WithDialOptions(w.network.DialOption()), allocator.WithLogger(slog.New(slog.DiscardHandler)))...)
	if err != nil {
		w.Fatal(err)
	}
	w.Cleanup(func() { router.Close() })
	return router
}

// startRouters replaces any that there are, all at once.
func (w *world) startRouters() {
	var routers []*allocator.Router
	var handlers []http.Handler
	for range 3 {
		router := w.newRouter(allocator.WithStore(w.store.NewClient()))
		handler, err := autoscale.New(router, token)
		if err != nil {
			w.Fatal(err)
		}
		routers, handlers = append(routers, router), append(handlers, handler)
	}
	w.mu.Lock()
	old := w.routers
	w.routers, w.handlers = routers, handlers
	w.mu.Unlock()
	for _, router := range old {
		router.Close()
	}
}

func (w *world) RoundTrip(r *http.Request) (*http.Response, error) {
	w.mu.Lock()
	w.turn++
	handler := w.handlers[w.turn%len(w.handlers)]
	w.mu.Unlock()
	recorder := httptest.NewRecorder()
	handler.ServeHTTP(recorder, r)
	return recorder.Result(), nil
}

// fleet starts the routers if need be. By default it is "arena", boots in 10 s, and asks every 2 s with counts that are 1 s old.
func (w *world) fleet(c *allocatortest.Cluster, query string, s spec) *allocatortest.Fleet {
	if w.routers == nil {
		w.startRouters()
	}
	s.Name = cmp.Or(s.Name, "arena")
	s.Boot = cmp.Or(s.Boot, boot)
	s.Sync = cmp.Or(s.Sync, 2*time.Second)
	s.Lag = cmp.Or(s.Lag, time.Second)
	s.Webhook = fmt.Sprintf("http://router/autoscale/%s?token=%s&%s", c.Name(), token, query)
	s.Client = &http.Client{Transport: w}
	fleet := c.StartFleet(s)
	w.Cleanup(fleet.Close)
	return fleet
}

// settle lets the Fleets fill their buffers.
func (w *world) settle() { time.Sleep(2*boot + 300*time.Millisecond) }

func labelled(pairs ...string) *request {
	labels := map[string]string{}
	for pair := range slices.Chunk(pairs, 2) {
		labels[pair[0]] = pair[1]
	}
	return &request{GameServerSelectors: []*selector{{MatchLabels: labels}}}
}

func arena() *request { return labelled("agones.dev/fleet", "arena") }

// evenly returns the moments of n matches.
func evenly(n int, over time.Duration) (moments []time.Duration) {
	for i := range n {
		moments = append(moments, over*time.Duration(i)/time.Duration(n))
	}
	return moments
}

func atRandom(perSecond float64, over time.Duration, seed uint64) (moments []time.Duration) {
	random := rand.New(rand.NewPCG(seed, 0))
	for at := time.Duration(0); at < over; at += time.Duration(random.ExpFloat64() / perSecond * float64(time.Second)) {
		moments = append(moments, at)
	}
	return moments
}

type match struct {
	at, took time.Duration
	waited   bool
	err      error
}

type matches []match

// play sends a match at each moment, and returns when all have ended.
func (w *world) play(req *request, moments []time.Duration, wait time.Duration) matches {
	played := make(matches, len(moments))
	var calls sync.WaitGroup
	for i, at := range moments {
		calls.Go(func() {
			time.Sleep(at)
			w.mu.Lock()
			router := w.routers[i%len(w.routers)]
			w.mu.Unlock()
			began := time.Now()
			var report allocator.Report
			_, err := router.Allocate(context.Background(), req, allocator.WaitForCapacity(wait), allocator.ReportTo(&report))
			played[i] = match{at: at, took: time.Since(began), waited: report.Waited > 0, err: err}
		})
	}
	calls.Wait()
	return played
}

// serve is play for matches that must all get a server. It returns the median and the longest time that they took.
func (w *world) serve(req *request, moments []time.Duration) (median, longest time.Duration) {
	w.Helper()
	var times []time.Duration
	for _, m := range w.play(req, moments, 4*time.Minute) {
		if m.err != nil {
			w.Fatalf("the match at %v: %v", m.at, m.err)
		}
		times = append(times, m.took)
	}
	slices.Sort(times)
	return times[len(times)/2], times[len(times)-1]
}

func (ms matches) percentWaitingAfter(from time.Duration) int {
	var all, waited int
	for _, m := range ms {
		if m.at >= from {
			all++
		}
		if m.at >= from && (m.waited || m.err != nil) {
			waited++
		}
	}
	return (100*waited + all - 1) / all
}

func between[N cmp.Ordered](w *world, what string, got, least, most N) {
	w.Helper()
	w.Logf("%s: %v", what, got)
	if got < least || got > most {
		w.Errorf("%s: got %v, want from %v to %v", what, got, least, most)
	}
}

// wantReason looks for it among cluster a's at every router, since each shows the decisions of all.
func (w *world) wantReason(code string) {
	w.Helper()
	for _, router := range w.routers {
		decisions := router.Status().Scaling
		if !slices.ContainsFunc(decisions, func(d allocator.ScalingDecision) bool {
			return d.Cluster == "a" && slices.ContainsFunc(d.Reasons, func(r allocator.ScalingReason) bool { return r.Code == code })
		}) {
			w.Errorf("no decision for a has the reason %s: %+v", code, decisions)
		}
	}
}
