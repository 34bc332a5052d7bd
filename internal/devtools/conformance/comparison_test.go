package conformance_test

import (
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/allocatortest"
	"github.com/allocrouter/allocrouter/allocator/direct"
	"github.com/allocrouter/allocrouter/internal/devtools/controlplane"
	"github.com/allocrouter/allocrouter/internal/wire"
)

var (
	seedFlag     = flag.Uint64("seed", 1, "the seed of the comparison's first round")
	requestsFlag = flag.Int("requests", 2*requestsPerRound, "how many requests the comparison sends to each allocator")
)

const requestsPerRound = 200

// side is one of the two allocators that are compared, with its own copy of the fleet.
type side interface {
	allocate(req *allocationpb.AllocationRequest) (*allocationpb.AllocationResponse, error)
	// stored describes a server. The text is equal on both sides for servers that are.
	stored(name string) string
}

// TestOurAllocatorAgrees gives it and another allocator equal random fleets and
// requests, one at a time, and compares the answers and the stored servers.
func TestOurAllocatorAgrees(t *testing.T) {
	t.Run("with the fake", func(t *testing.T) { compare(t, besideFake) })
	if hasAgones() {
		t.Run("with agones", func(t *testing.T) { compare(t, besideAgones) })
	}
}

func compare(t *testing.T, setUp func(*scene, *dice) (ours *storedSide, theirs side)) {
	answers := map[codes.Code]int{}
	for round := range uint64((*requestsFlag + requestsPerRound - 1) / requestsPerRound) {
		seed := *seedFlag + round
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			d := &dice{Rand: rand.New(rand.NewPCG(seed, 0))}
			ours, theirs := setUp(newScene(t), d)
			compareRound(t, d, ours, theirs, answers)
		})
	}
	t.Logf("%d allocated, %d found no server, %d were invalid", answers[codes.OK], answers[codes.ResourceExhausted], answers[wire.InvalidCode])
	if !t.Failed() && len(answers) != 3 {
		t.Errorf("the answers were %v, want some of each of those three and no other", answers)
	}
}

func compareRound(t *testing.T, d *dice, ours *storedSide, theirs side, answers map[codes.Code]int) {
	var taken []string
	for i := range requestsPerRound {
		req := d.request()
		want, wantErr := theirs.allocate(proto.CloneOf(req))
		got, err := ours.allocate(proto.CloneOf(req))
		if status.Code(err) != status.Code(wantErr) || !proto.Equal(withoutTime(got), withoutTime(want)) {
			t.Fatalf("request %d: %v\nours:   %v %v\ntheirs: %v %.500v", i, req, got, err, want, wantErr)
		}
		answers[status.Code(err)]++
		if err != nil {
			continue
		}
		name := got.GetGameServerName()
		if got, want := ours.stored(name), theirs.stored(name); got != want {
			t.Fatalf("request %d: %v\nwe stored:   %s\nthey stored: %s", i, req, got, want)
		}
		agones, isAgones := theirs.(*storedSide)
		if isAgones && !slices.Contains(taken, name) {
			taken = append(taken, name)
			agones.settle() // it counts a node's servers by its watch alone
		}
		if isAgones && d.oneIn(10) {
			for _, name := range d.some(2, taken) {
				ours.returnToReady(name)
				agones.returnToReady(name)
				taken = slices.DeleteFunc(taken, func(other string) bool { return other == name })
			}
			agones.settle()
			ours.settle()
		}
	}
}

// withoutTime hides the time of the allocation, but not a value that the request gave in its place.
func withoutTime(reply *allocationpb.AllocationResponse) *allocationpb.AllocationResponse {
	maskTime(reply.GetMetadata().GetAnnotations())
	return reply
}

func maskTime(annotations labels) {
	if at, ok := annotations[lastAllocated]; ok && !slices.Contains(listValues, at) {
		annotations[lastAllocated] = "a time"
	}
}

// storedSide is an allocator whose servers are in an API server.
type storedSide struct {
	*scene
	servers *controlplane.GameServers
	client  allocationpb.AllocationServiceClient
	// nodePrefix keeps the sides' nodes apart, since Agones counts a node's servers across namespaces.
	nodePrefix string
	describe   func(controlplane.GameServer) string
	// sentinel is an Allocated server in a third namespace. The API server tells of changes in order.
	sentinel *controlplane.GameServers
	changes  int
}

func (s *storedSide) create(fleet []controlplane.GameServer) {
	fleet = slices.Clone(fleet)
	for i := range fleet {
		fleet[i].Status.NodeName = s.nodePrefix + fleet[i].Status.NodeName
	}
	s.Cleanup(s.servers.DeleteAll)
	s.servers.Create(fleet...)
}

func (s *storedSide) allocate(req *allocationpb.AllocationRequest) (*allocationpb.AllocationResponse, error) {
	req.Namespace = s.servers.Namespace
	reply, err := s.client.Allocate(s.ctx, req)
	if err == nil {
		reply.NodeName = strings.TrimPrefix(reply.NodeName, s.nodePrefix)
	}
	return reply, err
}

func (s *storedSide) returnToReady(name string) {
	s.servers.Patch(name, `{"status": {"state": "Ready"}}`)
}

func (s *storedSide) stored(name string) string {
	gs := s.servers.Get(name)
	gs.Status.NodeName = strings.TrimPrefix(gs.Status.NodeName, s.nodePrefix)
	delete(gs.Annotations, recordAnnotation)
	maskTime(gs.Annotations)
	return s.describe(gs)
}

// settle changes the sentinel, and asks for it until the allocator has seen that.
func (s *storedSide) settle() {
	s.changes++
	mark := fmt.Sprint(s.id, s.changes)
	s.sentinel.Patch("sentinel", fmt.Sprintf(`{"metadata": {"labels": {%q: %q}}}`, sentinelLabel, mark))
	req := &allocationpb.AllocationRequest{Namespace: s.sentinel.Namespace, GameServerSelectors: []*allocationpb.GameServerSelector{
		{GameServerState: allocationpb.GameServerSelector_ALLOCATED, MatchLabels: labels{sentinelLabel: mark}},
	}}
	for {
		if _, err := s.client.Allocate(s.ctx, req); status.Code(err) != codes.ResourceExhausted {
			s.must(err)
			return
		}
	}
}

// newStoredSide has one namespace for the fleet and one for the sentinel.
func (s *scene) newStoredSide(servers, sentinel *controlplane.GameServers, nodePrefix string) *storedSide {
	gs := resourceOf("sentinel", gameServer{Allocated: true})
	gs.Status.NodeName = nodePrefix + "sentinel"
	s.Cleanup(sentinel.DeleteAll)
	sentinel.Create(gs)
	return &storedSide{scene: s, servers: servers, sentinel: sentinel, nodePrefix: nodePrefix}
}

func (s *storedSide) useDirect(config *rest.Config) {
	s.client = startDirect(s.T, config, direct.AllNamespaces)
}

func besideAgones(s *scene, d *dice) (ours *storedSide, theirs side) {
	agones(s)
	config, err := clientcmd.BuildConfigFromFlags("", s.variable(kubeconfigVariable))
	s.must(err)
	namespace := func(suffix string) *controlplane.GameServers {
		s.kubectl(fmt.Appendf(nil, "apiVersion: v1\nkind: Namespace\nmetadata: {name: %s-%s}", s.namespace, suffix), "apply", "--filename=-")
		return controlplane.NewGameServers(s, config, s.namespace+"-"+suffix)
	}
	a := s.newStoredSide(namespace("agones"), namespace("agones-sentinel"), s.id+"-agones-")
	b := s.newStoredSide(namespace("ours"), namespace("ours-sentinel"), s.id+"-ours-")
	a.client = allocationpb.NewAllocationServiceClient(s.dial(s.secret))
	b.useDirect(config)
	fleet := d.fleet()
	for _, each := range []*storedSide{a, b} {
		each.describe = func(gs controlplane.GameServer) string {
			encoded, _ := json.Marshal(gs.Status) // strings and integers cannot fail
			return fmt.Sprint(gs.Labels, gs.Annotations, gs.Finalizers, string(encoded))
		}
		each.create(fleet)
	}
	for _, gs := range fleet { // Agones notices a server when it changes, not when it is created
		a.servers.Patch(gs.Name, `{"metadata": {"annotations": {"created": ""}}}`)
		b.servers.Patch(gs.Name, `{"metadata": {"annotations": {"created": ""}}}`)
	}
	a.settle()
	b.settle()
	return b, a
}

type fakeSide struct {
	*scene
	cluster *allocatortest.Cluster
}

func (f fakeSide) allocate(req *allocationpb.AllocationRequest) (*allocationpb.AllocationResponse, error) {
	req.Namespace = f.namespace
	return f.send(req)
}

func (f fakeSide) stored(name string) string {
	gs, _ := f.cluster.Server(name)
	maskTime(gs.Annotations)
	return describeServer(gs)
}

func describeServer(gs gameServer) string {
	return fmt.Sprintf("%v %q %q %v %#v", gs.Allocated, gs.Labels, gs.Annotations, gs.Counters, fmt.Sprint(gs.Lists))
}

func besideFake(s *scene, d *dice) (ours *storedSide, theirs side) {
	d.forFake = true
	fleet := d.fleet()
	cluster := allocatortest.New(s, "fake")
	for i, resource := range fleet {
		cluster.AddServers(1, serverOf(resource))
		fleet[i].Name = cluster.Servers()[i].Name // the fake numbers its servers and their ports
		fleet[i].Status.Ports[0].Port += i
	}
	s.endpoint, s.secret, s.namespace = cluster.Endpoints()[0], cluster.Secret(), "default"
	s.conn = s.dial(s.secret)

	own := controlplane.Shared(s)
	stored := s.newStoredSide(own.GameServers(s), own.GameServers(s), s.id)
	stored.describe = func(gs controlplane.GameServer) string { return describeServer(serverOf(gs)) }
	stored.create(fleet)
	stored.useDirect(directAccount(s.T))
	return stored, fakeSide{s, cluster}
}
