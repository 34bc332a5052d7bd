package conformance_test

import (
	"context"
	"crypto/rand"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/allocatortest"
	"github.com/allocrouter/allocrouter/internal/devtools/controlplane"
	"github.com/allocrouter/allocrouter/internal/devtools/rig"
	"github.com/allocrouter/allocrouter/mtls"
)

func TestMain(m *testing.M) { controlplane.Main(m) }

const (
	// sceneLabel keeps one test's servers apart from those of tests beside it.
	sceneLabel = "conformance/scene"
	// testTimeout only ends a test that is stuck.
	testTimeout = 5 * time.Minute
)

type (
	gameServer = allocatortest.GameServer
	counter    = allocatortest.Counter
	labels     = map[string]string
	counters   = map[string]allocatortest.Counter
	lists      = map[string]allocatortest.List
)

// scene is one test's view of an allocator, fake or real, and of its servers.
type scene struct {
	*testing.T
	ctx context.Context
	id  string

	endpoint, namespace string
	secret              mtls.Secret
	noServerCode        codes.Code
	create              func([]gameServer)
	servers             func() []gameServer

	conn *grpc.ClientConn
}

// onEach runs test against each target, beside other tests. The test must ask
// only for servers with its scene's label.
func onEach(t *testing.T, test func(*scene)) {
	t.Parallel()
	onEachAlone(t, test)
}

// onEachAlone is for a test that may take any server in the namespace.
func onEachAlone(t *testing.T, test func(*scene)) {
	all := likeAgones()
	all["in process"] = inProcess
	runOn(t, all, test)
}

// likeAgones is the targets that have Agones' faults too, which our own allocator lacks.
func likeAgones() targets {
	return targets{
		"fake":             fake(codes.ResourceExhausted),
		"fake shared port": fake(codes.Unavailable, allocatortest.WithSharedPort(), allocatortest.WithBatches(time.Millisecond)),
	}
}

// targets maps a name to the function that points a scene at that allocator.
type targets map[string]func(*scene)

// runOn runs test against the targets, and against Agones if there is one.
func runOn(t *testing.T, own targets, test func(*scene)) {
	all := maps.Clone(own)
	if hasAgones() {
		all["agones"] = agones
	}
	for _, name := range slices.Sorted(maps.Keys(all)) {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			all[name](s)
			s.conn = s.dial(s.secret)
			test(s)
		})
	}
}

func newScene(t *testing.T) *scene {
	ctx, cancel := context.WithTimeout(t.Context(), testTimeout)
	t.Cleanup(cancel)
	return &scene{T: t, ctx: ctx, id: strings.ToLower(rand.Text()[:10])}
}

func fake(noServerCode codes.Code, opts ...allocatortest.Option) func(*scene) {
	return func(s *scene) {
		cluster := allocatortest.New(s, "fake", append(opts, allocatortest.WithNoServerCode(noServerCode))...)
		s.endpoint = cluster.Endpoints()[0]
		s.namespace = "games"
		s.secret = cluster.Secret()
		s.noServerCode = noServerCode
		s.servers = cluster.Servers
		s.create = func(servers []gameServer) {
			for _, gs := range servers {
				cluster.AddServers(1, gs)
			}
		}
	}
}

func (s *scene) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

// dial checks the chain alone, because the Agones chart's certificate has no names.
func (s *scene) dial(secret mtls.Secret) *grpc.ClientConn {
	secret.CA = s.secret.CA
	conn, err := rig.Dial(s.endpoint, secret)
	s.must(err)
	s.Cleanup(func() { conn.Close() })
	return conn
}

// add creates servers that have the scene's label.
func (s *scene) add(servers ...gameServer) {
	servers = slices.Clone(servers)
	for i := range servers {
		gs := &servers[i]
		own := labels{sceneLabel: s.id}
		maps.Copy(own, gs.Labels)
		gs.Namespace = s.namespace
		gs.Labels = own
		// Not nil, which the fake would fill with its defaults.
		if gs.Counters == nil {
			gs.Counters = counters{}
		}
		if gs.Lists == nil {
			gs.Lists = lists{}
		}
	}
	s.create(servers)
}

// allocated reads the scene's allocated servers from where the cluster keeps them.
func (s *scene) allocated() []gameServer {
	return slices.DeleteFunc(s.servers(), func(gs gameServer) bool { return !gs.Allocated })
}

// request parses the fields of a request, as Agones' documentation writes them,
// and confines each of its selectors to the scene.
func (s *scene) request(fields string) *allocationpb.AllocationRequest {
	s.Helper()
	req := new(allocationpb.AllocationRequest)
	s.must(protojson.Unmarshal([]byte("{"+fields+"}"), req))
	if req.Namespace == "" {
		req.Namespace = s.namespace
	}
	selectors := slices.Concat(req.GetGameServerSelectors(), req.GetPreferredGameServerSelectors())
	if required := req.GetRequiredGameServerSelector(); required != nil {
		selectors = append(selectors, required)
	}
	for _, selector := range selectors {
		if selector.MatchLabels == nil {
			selector.MatchLabels = labels{}
		}
		selector.MatchLabels[sceneLabel] = s.id
	}
	return req
}

// send goes straight to the allocator, with no router between.
func (s *scene) send(req *allocationpb.AllocationRequest) (*allocationpb.AllocationResponse, error) {
	return allocationpb.NewAllocationServiceClient(s.conn).Allocate(s.ctx, req)
}

func (s *scene) allocate(fields string) *allocationpb.AllocationResponse {
	s.Helper()
	reply, err := s.send(s.request(fields))
	s.must(err)
	return reply
}
