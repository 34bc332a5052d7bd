package direct_test

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/direct"
	"github.com/allocrouter/allocrouter/internal/devtools/controlplane"
)

func TestMain(m *testing.M) { controlplane.Main(m) }

const (
	lastAllocated = "agones.dev/last-allocated"

	aServer = `"gameServerSelectors": [{"matchLabels": {"agones.dev/fleet": "arena"}}]`
	// aRoom fills the servers in use before it opens a Ready one.
	aRoom = `"gameServerSelectors": [{"gameServerState": "ALLOCATED", "counters": {"rooms": {"minAvailable": 1}}}, {}],
		"counters": {"rooms": {"action": "Increment", "amount": 1}}`

	// leastRules are the permissions that the documentation asks for.
	leastRules = `[{apiGroups: [agones.dev], resources: [gameservers], verbs: [get, list, watch, patch]},
		{apiGroups: [agones.dev], resources: [fleets], verbs: [list, watch]},
		{apiGroups: [""], resources: [events], verbs: [create]}]`
)

var quiet = direct.WithLogger(slog.New(slog.DiscardHandler))

type (
	gameServer = controlplane.GameServer
	reply      = allocationpb.AllocationResponse
	counter    = controlplane.Counter
	list       = controlplane.List
)

// world is a namespace of its own in the real API server, and a service account that has a Role there.
type world struct {
	testing.TB
	*controlplane.GameServers
	cluster *controlplane.Cluster
	token   string
}

var (
	createAccount sync.Once
	accountToken  string
)

func newWorld(t testing.TB, servers ...gameServer) *world {
	t.Helper()
	cluster := controlplane.Shared(t)
	w := &world{TB: t, cluster: cluster, GameServers: cluster.GameServers(t)}
	createAccount.Do(func() { accountToken = cluster.ServiceAccountToken(t, "direct") })
	w.token = accountToken
	w.grant(leastRules)
	w.Create(servers...)
	return w
}

func fleet(n int) []gameServer { return controlplane.NewFleet("gs", n) }

func (w *world) grant(rules string) {
	w.cluster.Apply(w, fmt.Appendf(nil, `
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: allocate, namespace: %[1]s}
rules: %[2]s
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: allocate, namespace: %[1]s}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: allocate}
subjects: [{kind: ServiceAccount, name: direct, namespace: allocrouter}]
`, w.Namespace, strings.ReplaceAll(rules, "\t", " ")))
}

func (w *world) must(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

// eventually waits for a condition. Its limit only ends a test that has failed.
func (w *world) eventually(what string, holds func() bool) {
	w.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			w.Fatalf("it never happened that %s", what)
		}
	}
}

// replica is an Allocator whose link to the API server a test can break.
type replica struct {
	*direct.Allocator
	*link
	world *world
}

// start returns a replica that may not be ready. If f is not nil, it has all its requests.
func (w *world) start(f fault, opts ...direct.Option) *replica {
	w.Helper()
	r := &replica{link: newLink(), world: w}
	r.failAll(f)
	config := w.cluster.Config(w.token)
	config.Wrap(r.wrap)
	var err error
	r.Allocator, err = direct.New(config, []string{w.Namespace},
		append([]direct.Option{quiet}, opts...)...)
	w.must(err)
	w.Cleanup(func() { r.Close() })
	return r
}

func (w *world) replica(opts ...direct.Option) *replica {
	w.Helper()
	r := w.start(nil, opts...)
	r.awaitReady()
	return r
}

func (w *world) replicas(n int) (replicas []*replica) {
	w.Helper()
	for range n {
		replicas = append(replicas, w.replica())
	}
	return replicas
}

func (r *replica) awaitReady() {
	r.world.Helper()
	ctx, cancel := context.WithTimeout(r.world.Context(), time.Minute)
	defer cancel()
	r.world.must(r.WaitReady(ctx))
}

// request parses the fields of a request in the world's namespace.
func (w *world) request(fields ...string) *allocationpb.AllocationRequest {
	req := new(allocationpb.AllocationRequest)
	if err := protojson.Unmarshal([]byte("{"+strings.Join(fields, ",")+"}"), req); err != nil {
		panic(err)
	}
	req.Namespace = w.Namespace
	return req
}

func (r *replica) try(fields ...string) (*reply, error) {
	return r.Allocate(r.world.Context(), r.world.request(fields...))
}

func (r *replica) allocate(fields ...string) *reply {
	r.world.Helper()
	got, err := r.try(fields...)
	r.world.must(err)
	return got
}

// wantError checks the answer to a request.
func (r *replica) wantError(fields string, code codes.Code, parts ...string) {
	r.world.Helper()
	_, err := r.try(fields)
	wantStatus(r.world, err, code, parts...)
}

func wantStatus(t testing.TB, err error, code codes.Code, parts ...string) {
	t.Helper()
	if status.Code(err) != code {
		t.Errorf("got %.500v, want the code %v", err, code)
	}
	for _, part := range parts {
		if !strings.Contains(status.Convert(err).Message(), part) {
			t.Errorf("got %.500v, want a message with %q", err, part)
		}
	}
}

// labelled is the metadata of a request, from names after allocrouter/ and their values.
func labelled(pairs ...string) string {
	var labels []string
	for i := 0; i < len(pairs); i += 2 {
		labels = append(labels, fmt.Sprintf(`"allocrouter/%s": %q`, pairs[i], pairs[i+1]))
	}
	return `"metadata": {"labels": {` + strings.Join(labels, ",") + `}}`
}

// burst sends n requests at once, to the replicas in turn. It returns how many each server was given to.
func (w *world) burst(replicas []*replica, n int, fields string) (given map[string]int64, failures []error) {
	given = map[string]int64{}
	var mu sync.Mutex
	var calls sync.WaitGroup
	for i := range n {
		calls.Go(func() {
			got, err := replicas[i%len(replicas)].try(fields)
			if status.Code(err) == codes.Aborted { // a busy machine made it wait too long, and a router would ask again
				got, err = replicas[i%len(replicas)].try(fields)
			}
			mu.Lock()
			defer mu.Unlock()
			if err != nil {
				failures = append(failures, err)
			} else {
				given[got.GetGameServerName()]++
			}
		})
	}
	calls.Wait()
	return given, failures
}

// allocated returns the stored servers that are Allocated.
func (w *world) allocated() (servers []gameServer) {
	for _, gs := range w.List() {
		if gs.Status.State == "Allocated" {
			servers = append(servers, gs)
		}
	}
	return servers
}

func rooms(gs gameServer) int64 { return gs.Status.Counters["rooms"].Count }
