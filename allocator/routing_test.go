package allocator_test

import (
	"context"
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/allocatortest"
	"github.com/allocrouter/allocrouter/internal/wire"
	"github.com/allocrouter/allocrouter/policy"
)

func TestPrioritiesAreNumbers(t *testing.T) {
	inWorld(t, func(w *world) {
		empty := allocatortest.WithServers(0)
		got := w.ask(w.routerFor([]policy.Policy{
			w.cluster("p10", empty).Policy(10, 1), w.cluster("p2", empty).Policy(2, 1), w.cluster("p0", empty).Policy(0, 1),
		}))
		w.wantError(got, allocator.ErrNoCapacity, codes.ResourceExhausted)
		var tried []string
		for _, attempt := range got.Attempts {
			tried = append(tried, attempt.Cluster)
		}
		want(w, "one pass, in order", strings.Join(tried, " "), "p0 p2 p10")
		want(w, "time taken", got.took, 0)
	})
}

func TestTrafficFollowsTheWeights(t *testing.T) {
	inWorld(t, func(w *world) {
		a, b := w.pair()
		drained := w.cluster("drained")
		router := w.routerFor([]policy.Policy{a.Policy(0, 75), b.Policy(0, 25), drained.Policy(0, 0)})
		for i := range 800 {
			w.ask(router, allocator.IdempotencyKey(fmt.Sprint(i))) // keys seed the draw, so this cannot flake
		}
		if a.Calls() < 560 || a.Calls() > 640 || a.Calls()+b.Calls() != 800 || drained.Connections() > 0 {
			w.Errorf("calls: a %d, b %d; connections to the drained cluster: %d", a.Calls(), b.Calls(), drained.Connections())
		}
	})
}

func TestNoPolicySaysWhy(t *testing.T) {
	inWorld(t, func(w *world) {
		router := w.routerFor([]policy.Policy{w.cluster("a").Policy(0, 0)})
		inEurope := &allocationpb.LabelSelector{MatchLabels: map[string]string{"region": "eu"}}
		selecting := &request{MultiClusterSetting: &allocationpb.MultiClusterSetting{PolicySelector: inEurope}}
		for phrase, req := range map[string]*request{
			"weight 0": {}, `namespace "other" has none`: {Namespace: "other"}, "policy selector": selecting,
		} {
			w.wantError(ask(w.Context(), router, req), allocator.ErrNoPolicy, codes.FailedPrecondition, phrase)
		}
	})
}

func withUnknownField[M proto.Message](message M) M {
	message.ProtoReflect().SetUnknown(protowire.AppendVarint(protowire.AppendTag(nil, 99, protowire.VarintType), 7))
	return message
}

func TestRequestsAndRepliesPassThroughWhole(t *testing.T) {
	inWorld(t, func(w *world) {
		var tap tap
		a := w.cluster("a", tap.option())
		a.AddServers(1, allocatortest.GameServer{Namespace: "games-eu"})
		tap.run(func(_ *request, serve func() (any, error)) (any, error) {
			server, err := serve()
			return withUnknownField(server.(*reply)), err
		})
		p := a.Policy(0, 1)
		p.Namespace, p.TargetNamespace = "mm", "games-eu"

		req := withUnknownField(roomRequest())
		req.Namespace, req.Scheduling = "mm", allocationpb.AllocationRequest_Distributed
		req.MultiClusterSetting = withUnknownField(&allocationpb.MultiClusterSetting{Enabled: true})
		req.Metadata = withUnknownField(&allocationpb.MetaPatch{
			Labels: map[string]string{"mode": "duel"}, Annotations: map[string]string{"map": "dunes"},
		})
		req.Priorities = []*allocationpb.Priority{{Key: "rooms"}}
		req.Lists = map[string]*allocationpb.ListAction{"players": {AddValues: []string{"p1"}}}
		withUnknownField(req.GameServerSelectors[0])
		if set, all := countFields(req), req.ProtoReflect().Descriptor().Fields().Len(); set != all-3 {
			w.Fatalf("the test sets %d fields of %d, of which 3 are deprecated", set, all)
		}
		original := proto.CloneOf(req)

		got := w.wantServed(ask(w.Context(), w.routerFor([]policy.Policy{p}), req), "a", 0)
		want(w, "the caller's message is unchanged", proto.Equal(req, original), true)
		want(w, "source", got.server.GetSource(), "a.test:443")
		want(w, "the reply's unknown field", len(got.server.ProtoReflect().GetUnknown()) > 0, true)

		seen, _ := tap.last()
		expected := original
		expected.Namespace, expected.MultiClusterSetting.Enabled = "games-eu", false
		for name, value := range seen.GetMetadata().GetLabels() {
			if strings.HasPrefix(name, "allocrouter/") {
				expected.Metadata.Labels[name] = value
			}
		}
		expected.MetaPatch = expected.Metadata
		expected.PreferredGameServerSelectors = expected.GameServerSelectors[:1]
		expected.RequiredGameServerSelector = expected.GameServerSelectors[1]
		if !proto.Equal(seen, expected) {
			w.Errorf("the cluster saw\n%v\nwant\n%v", seen, expected)
		}
	})
}

func countFields(message proto.Message) (set int) {
	fields := message.ProtoReflect().Descriptor().Fields()
	for i := range fields.Len() {
		if message.ProtoReflect().Has(fields.Get(i)) {
			set++
		}
	}
	return set
}

func TestDeprecatedSpellingsSurviveOurLabels(t *testing.T) {
	inWorld(t, func(w *world) {
		a := w.cluster("a")
		a.AddServers(2, allocatortest.GameServer{Name: "duel", Labels: map[string]string{"agones.dev/fleet": "duel"}})
		router := w.router()
		req := &request{
			PreferredGameServerSelectors: fromFleet("missing").GameServerSelectors,
			RequiredGameServerSelector:   fromFleet("duel").GameServerSelectors[0],
			MetaPatch:                    &allocationpb.MetaPatch{Labels: map[string]string{"mode": "ranked"}},
		}
		for _, opts := range [][]grpc.CallOption{nil, {allocator.IdempotencyKey("match")}} {
			labels := w.wantServed(ask(w.Context(), router, req, opts...), "a", 0).server.GetMetadata().GetLabels()
			want(w, "fleet", labels["agones.dev/fleet"], "duel")
			want(w, "the caller's label", labels["mode"], "ranked")
		}
	})
}

type localFunc func(context.Context, *request) (*reply, error)

func (f localFunc) Allocate(ctx context.Context, req *request, _ ...grpc.CallOption) (*reply, error) {
	return f(ctx, req)
}

func TestLocalCluster(t *testing.T) {
	inWorld(t, func(w *world) {
		set := []policy.Policy{{Name: "home", Weight: 1, TargetNamespace: "default"}, w.cluster("b").Policy(1, 1)}
		var answer func(*request) (*reply, error)
		router := w.routerFor(set, allocator.WithLocal(localFunc(func(_ context.Context, req *request) (*reply, error) { return answer(req) })))

		answer = func(*request) (*reply, error) { return &reply{GameServerName: "gs"}, nil }
		want(w, "source", w.wantServed(w.ask(router), "home", 0).server.GetSource(), "local")

		answer = func(*request) (*reply, error) { return nil, status.Error(codes.Unavailable, "down") }
		want(w, "outcome", w.wantServed(w.ask(router), "b", 0).Attempts[0].Outcome, allocator.OutcomeNotSent)

		home := w.cluster("home")
		dialled := w.routerFor(set, allocator.WithLocalEndpoint(home.Endpoints()[0], policy.TLS{}, anyName(home)))
		want(w, "source", w.wantServed(w.ask(dialled), "home", 0).server.GetSource(), "local")

		without := w.wantServed(w.ask(w.routerFor(set)), "b", 0)
		want(w, "names the cause", strings.Contains(without.Attempts[0].String(), "no local allocator"), true)
	})
}

func TestDefaultNamespace(t *testing.T) {
	inWorld(t, func(w *world) {
		p := w.cluster("a").Policy(0, 1)
		p.Namespace = ""
		router := w.routerFor([]policy.Policy{p}, allocator.WithDefaultNamespace("mm"))
		w.wantServed(w.ask(router), "a", 0)
		w.wantServed(ask(w.Context(), router, &request{Namespace: "mm"}), "a", 0)
		w.wantError(ask(w.Context(), router, &request{Namespace: "default"}), allocator.ErrNoPolicy, codes.FailedPrecondition)
	})
}

type token string

func (t token) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	return map[string]string{"authorization": string(t)}, nil
}
func (token) RequireTransportSecurity() bool { return true }

func TestRouterIsAClientConn(t *testing.T) {
	inWorld(t, func(w *world) {
		var tap tap
		w.cluster("a")
		odd := w.cluster("b", tap.option()).Policy(1, 1)
		odd.ClusterName = "b, or=not"
		router := w.routerFor([]policy.Policy{w.clusters[0].Policy(0, 1), odd})
		client := allocationpb.NewAllocationServiceClient(router)
		ctx := allocator.OutgoingContext(metadata.AppendToOutgoingContext(w.Context(), "tenant", "blue"),
			allocator.IdempotencyKey("match\n\xff"), allocator.Prefer(allocator.Preference{Values: []string{"b, or=not"}}))

		var header metadata.MD
		first, err := client.Allocate(ctx, &request{}, grpc.PerRPCCredentials(token("secret")), grpc.Header(&header))
		if err != nil {
			w.Fatal(err)
		}
		want(w, "reply headers", fmt.Sprint(header[wire.ClusterHeader], header[wire.ChoiceHeader]), "[b%2C%20or%3Dnot] [1]")
		_, sent := tap.last()
		want(w, "forwarded metadata",
			fmt.Sprint(sent["tenant"], sent["authorization"], sent[wire.BinaryKeyHeader], sent[wire.PreferHeader]), "[blue] [secret] [] []")
		want(w, "the key in its other form", w.ask(router, allocator.IdempotencyKey("match\n\xff")).name(), first.GetGameServerName())

		bad := metadata.AppendToOutgoingContext(w.Context(), wire.AtMostOnceHeader, "maybe")
		w.wantError(ask(bad, router, &request{}), allocator.ErrInvalidRequest, codes.InvalidArgument, wire.AtMostOnceHeader)
		want(w, "another method", status.Code(router.Invoke(ctx, "/other/Method", &request{}, &reply{})), codes.Unimplemented)
	})
}

func TestImportersCompileNoKubernetes(t *testing.T) {
	listed, err := exec.CommandContext(t.Context(), "go", "list", "-deps", ".", "./server", "./allocatortest").Output()
	if err != nil || !strings.Contains(string(listed), "google.golang.org/grpc") {
		t.Fatalf("go list: %v", err)
	}
	for line := range strings.Lines(string(listed)) {
		if strings.Contains(line, "k8s.io") || strings.Contains(line, "otel/sdk") {
			t.Errorf("importers would compile %s", line)
		}
	}
}

func TestACallersOwnOptionsHarmNoCluster(t *testing.T) {
	inWorld(t, func(w *world) {
		a, _ := w.pair()
		router := w.router()
		w.wantServed(w.ask(router, grpc.MaxCallRecvMsgSize(1), grpc.MaxCallSendMsgSize(1)), "a", 0)
		unsendable := metadata.AppendToOutgoingContext(w.Context(), "player", "Zoë")
		w.wantError(ask(unsendable, router, &request{}), allocator.ErrInvalidRequest, codes.InvalidArgument, `"player"`)
		want(w, "calls", a.Calls(), 1)
	})
}

func TestALaterPreferenceInTheContextReplacesAnEarlierOne(t *testing.T) {
	inWorld(t, func(w *world) {
		w.pair()
		prefer := func(cluster string) grpc.CallOption {
			return allocator.Prefer(allocator.Preference{Values: []string{cluster}})
		}
		router, first := w.router(), allocator.OutgoingContext(w.Context(), key("m"), prefer("a"))
		got := w.wantServed(ask(allocator.OutgoingContext(first, prefer("b")), router, &request{}), "b", 0)
		want(w, "the key's server", w.ask(router, key("m")).name(), got.name())
	})
}
