package redisstore_test

import (
	"context"
	"crypto/rand"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/allocatortest"
	"github.com/allocrouter/allocrouter/allocator/redisstore"
	"github.com/allocrouter/allocrouter/allocator/store"
	"github.com/allocrouter/allocrouter/policy"
)

// patience is far longer than anything here takes on a busy machine.
const patience = time.Minute

// world is two fake clusters, and routers that share a real store under a prefix of their own.
type world struct {
	testing.TB
	url                 string
	preferred, fallback *allocatortest.Cluster
	// held, while it is set, keeps back the preferred cluster's replies until it is closed.
	held atomic.Pointer[chan struct{}]

	mu      sync.Mutex
	orphans []allocator.Orphan
}

func newWorld(t testing.TB, url string) *world {
	separator := "?"
	if strings.Contains(url, "?") {
		separator = "&"
	}
	w := &world{TB: t, url: url + separator + "prefix=" + rand.Text()}
	shape := []allocatortest.Option{allocatortest.WithServers(500), allocatortest.WithBatches(50 * time.Millisecond)}
	w.preferred = allocatortest.New(t, "preferred", append(shape, allocatortest.WithInterceptor(w.holdReply))...)
	w.fallback = allocatortest.New(t, "fallback", shape...)
	return w
}

func (w *world) holdReply(ctx context.Context, req any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
	held := w.held.Load()
	reply, err := handle(ctx, req)
	if held != nil {
		select {
		case <-*held:
		case <-ctx.Done():
		}
	}
	return reply, err
}

// inFlight starts n calls, and runs meanwhile when each has taken a server and none has its reply.
func (w *world) inFlight(n int, call func(i int), meanwhile func()) {
	w.Helper()
	before := w.taken()
	held := make(chan struct{})
	w.held.Store(&held)
	var calls sync.WaitGroup
	defer calls.Wait()
	defer close(held)
	calls.Go(func() { atOnce(n, call) })
	eventually(w, "the calls to take their servers", func() bool { return w.taken() == before+n })
	w.held.Store(nil)
	meanwhile()
}

func atOnce(n int, call func(i int)) {
	var calls sync.WaitGroup
	for i := range n {
		calls.Go(func() { call(i) })
	}
	calls.Wait()
}

type router struct {
	*allocator.Router
	world  *world
	store  *redisstore.Store
	killed atomic.Bool
}

// router returns one that does not take a busy machine for a store that hangs.
func (w *world) router(opts ...allocator.Option) *router {
	opened := open(w, w.url)
	r := w.routerWith(append(opts, allocator.WithStore(patientBackend{opened}))...)
	r.store = opened
	return r
}

func (w *world) routerWith(opts ...allocator.Option) *router {
	w.Helper()
	r := &router{world: w}
	opts = append(opts,
		allocator.WithTimeouts(patience, 2*patience),
		allocator.WithLogger(slog.New(slog.DiscardHandler)),
		allocator.WithDialOptions(grpc.WithUnaryInterceptor(r.intercept)),
		allocator.WithOrphanHandler(r.report))
	policies := policy.Static(w.preferred.Policy(1, 100), w.fallback.Policy(2, 100))
	var err error
	r.Router, err = allocator.New(w.Context(), policies, allocatortest.Secrets(w.preferred, w.fallback), opts...)
	if err != nil {
		w.Fatal(err)
	}
	w.Cleanup(func() { r.Close() })
	eventually(w, "the router to connect", r.isConnected)
	return r
}

func (r *router) isConnected() bool {
	return !slices.ContainsFunc(r.Status().Clusters, func(c allocator.ClusterStatus) bool { return c.Endpoints[0].Connections == 0 })
}

// kill leaves the others with what they would see of a killed router. The soak kills real processes.
func (r *router) kill() {
	r.killed.Store(true)
	r.store.Close()
}

func (r *router) intercept(
	ctx context.Context, method string, req, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption,
) (err error) {
	if !r.killed.Load() {
		err = invoke(ctx, method, req, reply, conn, opts...)
	}
	if r.killed.Load() {
		return status.Error(codes.Unavailable, "the router was killed")
	}
	return err
}

func (r *router) report(orphan allocator.Orphan) {
	r.world.mu.Lock()
	defer r.world.mu.Unlock()
	if !r.killed.Load() {
		r.world.orphans = append(r.world.orphans, orphan)
	}
}

// allocate returns the name of the server, which the call must get. An empty key is none.
func (r *router) allocate(req *allocationpb.AllocationRequest, key string) string {
	server, err := r.Allocate(r.world.Context(), req, keyOption(key)...)
	if err != nil {
		r.world.Errorf("Allocate with the key %q: %v", key, err)
	}
	return server.GetGameServerName()
}

func keyOption(key string) []grpc.CallOption {
	if key == "" {
		return nil
	}
	return []grpc.CallOption{allocator.IdempotencyKey(key)}
}

func (w *world) reported(state allocator.OrphanState) (n int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, orphan := range w.orphans {
		if orphan.State == state {
			n++
		}
	}
	return n
}

func (w *world) allocated() []allocatortest.GameServer {
	return append(w.preferred.Allocated(), w.fallback.Allocated()...)
}

// taken counts rooms, and servers that have none.
func (w *world) taken() (n int) {
	for _, gs := range w.allocated() {
		n += max(int(gs.Counters["rooms"].Count), 1)
	}
	return n
}

func (w *world) marked() (names []string) {
	for _, gs := range w.allocated() {
		if gs.Labels["allocrouter/orphan"] == "true" {
			names = append(names, gs.Name)
		}
	}
	return names
}

func anyServer() *allocationpb.AllocationRequest { return &allocationpb.AllocationRequest{} }

// anyRoom wants a room on a server that already hosts matches, or else on a new one.
func anyRoom() *allocationpb.AllocationRequest {
	hasRoom := map[string]*allocationpb.CounterSelector{"rooms": {MinAvailable: 1}}
	return &allocationpb.AllocationRequest{
		GameServerSelectors: []*allocationpb.GameServerSelector{
			{Counters: hasRoom, GameServerState: allocationpb.GameServerSelector_ALLOCATED},
			{Counters: hasRoom},
		},
		Counters: map[string]*allocationpb.CounterAction{"rooms": {Action: wrapperspb.String("Increment"), Amount: wrapperspb.Int64(1)}},
	}
}

func want[T comparable](t testing.TB, what string, got, wanted T) {
	t.Helper()
	if got != wanted {
		t.Errorf("%s: got %v, want %v", what, got, wanted)
	}
}

// patientBackend gives the store more time than the router would.
type patientBackend struct{ store.Store }

func (b patientBackend) Load(ctx context.Context, id store.ID) (store.Record, error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), patience)
	defer cancel()
	return b.Store.Load(ctx, id)
}

func (b patientBackend) Swap(ctx context.Context, id store.ID, version string, write store.Write) (store.Record, bool, error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), patience)
	defer cancel()
	return b.Store.Swap(ctx, id, version, write)
}

func (b patientBackend) Check(ctx context.Context, limit int) (store.Health, error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), patience)
	defer cancel()
	return b.Store.Check(ctx, limit)
}
