package conformance_test

import (
	"errors"
	"log/slog"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/mtls"
	"github.com/allocrouter/allocrouter/policy"
)

// router is a Router with default settings, whose one cluster is the scene's.
type router struct {
	*allocator.Router
	scene   *scene
	relay   *relay
	orphans chan allocator.Orphan
}

func (s *scene) newRouter() router {
	r := router{scene: s, relay: s.newRelay(), orphans: make(chan allocator.Orphan, 1000)}
	var err error
	r.Router, err = allocator.New(s.ctx,
		policy.Static(policy.Policy{
			Name: "cluster", Namespace: s.namespace, TargetNamespace: s.namespace, Weight: 1,
			Endpoints: []string{r.relay.address}, SecretName: "client", TLS: policy.TLS{ChainOnly: true},
		}),
		mtls.Static(mtls.Secret{Certificate: s.secret.Certificate, Key: s.secret.Key, CA: s.secret.CA}),
		allocator.WithLogger(slog.New(slog.DiscardHandler)),
		allocator.WithOrphanHandler(func(o allocator.Orphan) { r.orphans <- o }))
	s.must(err)
	s.Cleanup(func() { r.Close() })
	return r
}

// allocate returns the name of the server that the call got.
func (r router) allocate(fields string, opts ...grpc.CallOption) string {
	r.scene.Helper()
	reply, err := r.Allocate(r.scene.ctx, r.scene.request(fields), opts...)
	r.scene.must(err)
	return reply.GetGameServerName()
}

func TestRouterKnowsTheAllocatorsAnswers(t *testing.T) {
	onEach(t, func(s *scene) {
		r := s.newRouter()
		for _, test := range []struct {
			request  string
			sentinel error
			code     codes.Code
		}{
			{anyServer, allocator.ErrNoCapacity, codes.ResourceExhausted},
			{anyServer + `, "priorities": [{}]`, allocator.ErrInvalidRequest, codes.InvalidArgument},
		} {
			var report allocator.Report
			_, err := r.Allocate(s.ctx, s.request(test.request), allocator.ReportTo(&report))
			s.wantError(err, test.code, "")
			if !errors.Is(err, test.sentinel) || len(report.Attempts) != 1 {
				s.Errorf("got %v after %d attempts, want %q after 1", err, len(report.Attempts), test.sentinel)
			}
		}
	})
}

func TestRouterKeepsTheMeaningOfDeprecatedFields(t *testing.T) {
	onEach(t, func(s *scene) {
		s.add(fleet...)
		s.newRouter().allocate(`"multiClusterSetting": {"enabled": true}, "metaPatch": {"labels": {"match": "m1"}},
			"preferredGameServerSelectors": [{"matchLabels": {"is": "none"}}],
			"requiredGameServerSelector": {"matchLabels": {"is": "half"}}`, allocator.IdempotencyKey("m1"))
		s.allocate(selecting(`{"gameServerState": "ALLOCATED", "matchLabels": {"is": "half", "match": "m1"}}`))
	})
}

// Agones' generated client passes messages of its own, from the proto package
// "allocation". A copy of ours under that name stands in for them.
func TestRouterTakesAgonesOwnMessageTypes(t *testing.T) {
	renamed := protodesc.ToFileDescriptorProto(ourFile)
	replacer := strings.NewReplacer(string(ourFile.Package()), "allocation", ourFile.Path(), "proto/allocation/allocation.proto")
	text := replacer.Replace(protojson.Format(renamed))
	if err := protojson.Unmarshal([]byte(text), renamed); err != nil {
		t.Fatal(err)
	}
	theirs, err := protodesc.NewFile(renamed, protoregistry.GlobalFiles)
	if err != nil {
		t.Fatal(err)
	}
	if _, err := protoregistry.GlobalFiles.FindDescriptorByName("allocation.AllocationRequest"); err == nil {
		t.Error("we register Agones' names, so a binary that links both would panic")
	}
	onEach(t, func(s *scene) {
		s.add(fleet...)
		req := dynamicpb.NewMessage(theirs.Messages().ByName("AllocationRequest"))
		reply := dynamicpb.NewMessage(theirs.Messages().ByName("AllocationResponse"))
		s.convert(s.request(selecting(`{"matchLabels": {"is": "half"}}`)+", "+increment), req)
		r := s.newRouter()
		s.must(r.Invoke(s.ctx, "/allocation.AllocationService/Allocate", req, reply))

		got := new(allocationpb.AllocationResponse)
		s.convert(reply, got)
		if got.GetCounters()["rooms"].GetCount().GetValue() != 6 || got.GetSource() != r.relay.address {
			s.Errorf("got %v, want 6 rooms from %s", got, r.relay.address)
		}
	})
}

func (s *scene) convert(from, to proto.Message) {
	encoded, err := proto.Marshal(from)
	s.must(err)
	s.must(proto.Unmarshal(encoded, to))
}
