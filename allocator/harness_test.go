package allocator_test

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/allocatortest"
	"github.com/allocrouter/allocrouter/mtls"
	"github.com/allocrouter/allocrouter/policy"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type (
	request  = allocationpb.AllocationRequest
	reply    = allocationpb.AllocationResponse
	selector = allocationpb.GameServerSelector
)

// world is fake clusters and routers on an in-memory network. Its clock is
// synctest's, so the durations that tests check are exact and take no time.
type world struct {
	*testing.T
	network  *allocatortest.Network
	clusters []*allocatortest.Cluster

	mu      sync.Mutex
	log     bytes.Buffer
	orphans []allocator.Orphan
}

func inWorld(t *testing.T, test func(w *world)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(&world{T: t, network: allocatortest.NewNetwork()}) })
}

// cluster starts one with 1,000 servers, unless opts say otherwise.
func (w *world) cluster(name string, opts ...allocatortest.Option) *allocatortest.Cluster {
	defaults := []allocatortest.Option{allocatortest.WithNetwork(w.network), allocatortest.WithServers(1000)}
	c := allocatortest.New(w, name, append(defaults, opts...)...)
	w.clusters = append(w.clusters, c)
	return c
}

// pair starts the preferred cluster "a" and the fallback "b".
func (w *world) pair(optsOfA ...allocatortest.Option) (a, b *allocatortest.Cluster) {
	return w.cluster("a", optsOfA...), w.cluster("b")
}

// router routes to all the clusters, preferring them in the order they were started.
func (w *world) router(opts ...allocator.Option) *allocator.Router {
	var policies []policy.Policy
	for i, c := range w.clusters {
		policies = append(policies, c.Policy(int32(i), 100))
	}
	return w.routerFor(policies, opts...)
}

func (w *world) routerFor(policies []policy.Policy, opts ...allocator.Option) *allocator.Router {
	return w.routerFrom(policy.Static(policies...), allocatortest.Secrets(w.clusters...), opts...)
}

// routerFrom returns a router whose connections are warm.
func (w *world) routerFrom(policies policy.Source, secrets mtls.Source, opts ...allocator.Option) *allocator.Router {
	w.Helper()
	router, err := allocator.New(w.Context(), policies, secrets, append([]allocator.Option{
		allocator.WithDialOptions(w.network.DialOption()),
		allocator.WithLogger(slog.New(slog.NewTextHandler(w, nil))),
		allocator.WithOrphanHandler(func(orphan allocator.Orphan) {
			w.mu.Lock()
			defer w.mu.Unlock()
			w.orphans = append(w.orphans, orphan)
		}),
	}, opts...)...)
	if err != nil {
		w.Fatal(err)
	}
	w.Cleanup(func() { router.Close() })
	w.pass(100 * time.Millisecond)
	return router
}

// pass moves the fake clock on, and lets everything that it wakes finish.
func (w *world) pass(span time.Duration) {
	time.Sleep(span)
	synctest.Wait()
}

func (w *world) Write(line []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.log.Write(line)
}

func (w *world) logged(text string) int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return strings.Count(w.log.String(), text)
}

func (w *world) reported() []allocator.Orphan {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.orphans)
}

// answer is everything that a caller sees of one call.
type answer struct {
	allocator.Report
	server *reply
	err    error
	took   time.Duration
}

func ask(ctx context.Context, router *allocator.Router, req *request, opts ...grpc.CallOption) (a answer) {
	began := time.Now()
	a.server, a.err = router.Allocate(ctx, req, append(slices.Clip(opts), allocator.ReportTo(&a.Report))...)
	a.took = time.Since(began)
	return a
}

func (w *world) ask(router *allocator.Router, opts ...grpc.CallOption) answer {
	return ask(w.Context(), router, &request{}, opts...)
}

func (w *world) askWithin(limit time.Duration, router *allocator.Router, opts ...grpc.CallOption) answer {
	ctx, cancel := context.WithTimeout(w.Context(), limit)
	defer cancel()
	return ask(ctx, router, &request{}, opts...)
}

func (w *world) askAtOnce(n int, each func(i int) answer) []answer {
	answers := make([]answer, n)
	var callers sync.WaitGroup
	for i := range n {
		callers.Go(func() { answers[i] = each(i) })
	}
	callers.Wait()
	return answers
}

func (a answer) name() string { return a.server.GetGameServerName() }

func (a answer) outcomes() (outcomes []allocator.Outcome) {
	for _, attempt := range a.Attempts {
		outcomes = append(outcomes, attempt.Outcome)
	}
	return outcomes
}

func (w *world) wantServed(a answer, cluster string, within time.Duration) answer {
	w.Helper()
	if a.err != nil || a.Cluster != cluster || a.took > within {
		w.Fatalf("served by %q in %v, error %v, attempts %v; want %q within %v", a.Cluster, a.took, a.err, a.Attempts, cluster, within)
	}
	return a
}

var sentinels = []error{
	allocator.ErrNoCapacity, allocator.ErrUnavailable, allocator.ErrOutcomeUnknown, allocator.ErrNoPolicy, allocator.ErrInvalidRequest,
	allocator.ErrClosed, allocator.ErrNoRegion, allocator.ErrNotFound, allocator.ErrShared, allocator.ErrPending, allocator.ErrCanceled,
}

func (w *world) wantError(a answer, sentinel error, code codes.Code, phrases ...string) {
	w.Helper()
	for _, other := range sentinels {
		if errors.Is(a.err, other) != errors.Is(sentinel, other) || a.server != nil || status.Code(a.err) != code {
			w.Fatalf("got %v and %v with code %v; want only %q with code %v", a.server, a.err, status.Code(a.err), sentinel, code)
		}
	}
	for _, phrase := range phrases {
		if !strings.Contains(a.err.Error(), phrase) {
			w.Errorf("the error %q lacks %q", a.err, phrase)
		}
	}
}

func want[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

// tap sees the requests that reach a cluster, and can answer in its place.
type tap struct {
	mu       sync.Mutex
	requests []*request
	headers  []metadata.MD
	script   func(req *request, serve func() (any, error)) (any, error)
}

func (t *tap) option() allocatortest.Option {
	return allocatortest.WithInterceptor(func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
		headers, _ := metadata.FromIncomingContext(ctx)
		t.mu.Lock()
		t.requests, t.headers = append(t.requests, proto.CloneOf(req.(*request))), append(t.headers, headers)
		script := t.script
		t.mu.Unlock()
		if script == nil {
			return handle(ctx, req)
		}
		return script(req.(*request), func() (any, error) { return handle(context.WithoutCancel(ctx), req) })
	})
}

func (t *tap) run(script func(req *request, serve func() (any, error)) (any, error)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.script = script
}

func (t *tap) failWith(code codes.Code, message string) {
	t.run(func(*request, func() (any, error)) (any, error) { return nil, status.Error(code, message) })
}

func (t *tap) last() (*request, metadata.MD) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.requests[len(t.requests)-1], t.headers[len(t.headers)-1]
}

// feed is a policy.Source or an mtls.Source that a test updates by hand.
type feed[Update any] chan Update

func newFeed[Update any](first Update) feed[Update] {
	f := make(feed[Update], 1)
	f <- first
	return f
}

func (f feed[Update]) Watch(ctx context.Context, update func(Update)) error {
	for {
		select {
		case next := <-f:
			update(next)
		case <-ctx.Done():
			return nil
		}
	}
}

func policies(set ...policy.Policy) policy.Update { return policy.Update{Policies: set} }
func secrets(set ...mtls.Secret) mtls.Update      { return mtls.Update{Secrets: set} }

func fromFleet(name string) *request {
	return &request{GameServerSelectors: []*selector{{MatchLabels: map[string]string{"agones.dev/fleet": name}}}}
}

// roomRequest takes a room on a server that already hosts matches, or else on a new one.
func roomRequest() *request {
	hasRoom := map[string]*allocationpb.CounterSelector{"rooms": {MinAvailable: 1}}
	return &request{
		GameServerSelectors: []*selector{{GameServerState: allocationpb.GameServerSelector_ALLOCATED, Counters: hasRoom}, {Counters: hasRoom}},
		Counters: map[string]*allocationpb.CounterAction{
			"rooms": {Action: wrapperspb.String("Increment"), Amount: wrapperspb.Int64(1)},
		},
	}
}

func addPlayer(name string) map[string]*allocationpb.ListAction {
	return map[string]*allocationpb.ListAction{"players": {AddValues: []string{name}}}
}

func answerWith(err error) grpc.UnaryServerInterceptor {
	return func(context.Context, any, *grpc.UnaryServerInfo, grpc.UnaryHandler) (any, error) { return nil, err }
}

// stream starts a call at each interval, for span, and returns the answers in the order of their starts.
func (w *world) stream(span, every time.Duration, call func(i int) answer) []answer {
	return w.askAtOnce(int(span/every), func(i int) answer {
		time.Sleep(time.Duration(i) * every)
		return call(i)
	})
}

// start makes a call in the background. The function that it returns waits for the answer.
func (w *world) start(call func() answer) func() answer {
	done := make(chan answer, 1)
	go func() { done <- call() }()
	return sync.OnceValue(func() answer { return <-done })
}

func count(answers []answer, is func(answer) bool) (n int) {
	for _, a := range answers {
		if is(a) {
			n++
		}
	}
	return n
}

func servedBy(cluster string) func(answer) bool {
	return func(a answer) bool { return a.Cluster == cluster }
}

func wantBetween(t testing.TB, what string, got, least, most int) {
	t.Helper()
	if got < least || got > most {
		t.Errorf("%s: got %d, want from %d to %d", what, got, least, most)
	}
}

// backfillRequest adds a player to a running match that has a seat.
func backfillRequest(player string) *request {
	hasSeat := map[string]*allocationpb.ListSelector{"players": {MinAvailable: 1}}
	return &request{
		GameServerSelectors: []*selector{{GameServerState: allocationpb.GameServerSelector_ALLOCATED, Lists: hasSeat}},
		Lists:               addPlayer(player),
	}
}

var batches = allocatortest.WithBatches(batchWait)
