package kube_test

import (
	"context"
	"crypto/tls"
	"log/slog"
	"net/http"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/allocatortest"
	"github.com/allocrouter/allocrouter/allocator/kube"
	"github.com/allocrouter/allocrouter/internal/devtools/controlplane"
	"github.com/allocrouter/allocrouter/internal/wire"
	"github.com/allocrouter/allocrouter/mtls"
	"github.com/allocrouter/allocrouter/policy"
)

// shippedClient has the permissions that our manifests give, and no others.
func shippedClient(t *testing.T, c *controlplane.Cluster) *kube.Client {
	t.Helper()
	c.Kubectl(t, "apply", "-f", c.Deploy+"/local-kubernetes/component/rbac.yaml")
	return newClient(t, c.Config(c.ServiceAccountToken(t, "allocrouter")))
}

// world is a real API server with a fake Agones behind it, and a second cluster to fail over to.
type world struct {
	*testing.T
	plane         *controlplane.Cluster
	client        *kube.Client
	local, remote *allocatortest.Cluster
	stopExtension func()
	orphans       chan allocator.Orphan
}

func newWorld(t *testing.T, opts ...allocatortest.Option) *world {
	w := &world{T: t, plane: controlplane.Shared(t), orphans: make(chan allocator.Orphan, 16)}
	w.client = shippedClient(t, w.plane)
	w.local = allocatortest.New(t, "local", append(opts, allocatortest.WithServers(5))...)
	w.remote = allocatortest.New(t, "remote", allocatortest.WithServers(5))
	w.stopExtension = w.plane.ServeAllocations(t, dial(t, w.local))
	must(t, w.client.Check(t.Context(), "default"))
	return w
}

func dial(t *testing.T, cluster *allocatortest.Cluster) allocationpb.AllocationServiceClient {
	secret := cluster.Secret()
	certificate, err := tls.X509KeyPair(secret.Certificate, secret.Key)
	must(t, err)
	config, err := mtls.ClientConfig{Certificate: &certificate, CA: secret.CA}.TLS()
	must(t, err)
	conn, err := grpc.NewClient(cluster.Endpoints()[0], grpc.WithTransportCredentials(credentials.NewTLS(config)))
	must(t, err)
	t.Cleanup(func() { conn.Close() })
	return allocationpb.NewAllocationServiceClient(conn)
}

func (w *world) router() *allocator.Router {
	here := policy.Policy{Namespace: "default", Name: "local", Weight: 100, TargetNamespace: "default"}
	router, err := allocator.New(w.Context(), policy.Static(here, w.remote.Policy(1, 100)), allocatortest.Secrets(w.remote),
		allocator.WithLocal(w.client), allocator.WithLogger(slog.New(slog.DiscardHandler)),
		allocator.WithOrphanHandler(func(o allocator.Orphan) { w.orphans <- o }))
	must(w.T, err)
	w.Cleanup(func() { router.Close() })
	return router
}

// allocate checks the outcomes of a call through a new Router, and returns the server's name.
func (w *world) allocate(key string, want ...allocator.Outcome) string {
	w.Helper()
	var report allocator.Report
	reply, err := w.router().Allocate(w.Context(), anyServer(), allocator.IdempotencyKey(key), allocator.ReportTo(&report))
	must(w.T, err)
	if len(report.Attempts) != len(want) {
		w.Fatalf("got the attempts %+v, want %v", report.Attempts, want)
	}
	for i, attempt := range report.Attempts {
		if attempt.Outcome != want[i] {
			w.Errorf("got the attempts %+v, want %v", report.Attempts, want)
		}
	}
	return reply.GetGameServerName()
}

func (w *world) wantAllocated(local, remote int) {
	w.Helper()
	if len(w.local.Allocated()) != local || len(w.remote.Allocated()) != remote {
		w.Errorf("allocated %v and %v, want %d and %d", w.local.Allocated(), w.remote.Allocated(), local, remote)
	}
}

func TestMissingAgonesSaysWhatToInstall(t *testing.T) {
	client := shippedClient(t, controlplane.Shared(t))
	_, err := client.Allocate(t.Context(), anyServer())
	wantMeaning(t, err, wire.Refused, "install Agones")
	wantStatus(t, client.Check(t.Context(), "default"), codes.Unimplemented, "install Agones")
}

func TestAnswersUnderOurRBAC(t *testing.T) {
	w := newWorld(t)
	w.wantAllocated(0, 0) // by Check

	reply, err := w.client.Allocate(t.Context(), request(t, `"counters": {"rooms": {"action": "Increment", "amount": 2}}`))
	must(t, err)
	if reply.GetCounters()["rooms"].GetCount().GetValue() != 2 || reply.GetGameServerName() != w.local.Allocated()[0].Name {
		t.Errorf("got %v", reply)
	}
	_, err = w.client.Allocate(t.Context(), request(t, `"gameServerSelectors": [{"matchLabels": {"no": "such"}}]`))
	wantStatus(t, err, codes.ResourceExhausted, wire.NoServerMessage)
	_, err = w.client.Allocate(t.Context(), request(t, `"metadata": {"labels": {"a b": "c"}}`))
	wantStatus(t, err, wire.InvalidCode, "a b")

	_, err = w.client.Allocate(t.Context(), &allocationpb.AllocationRequest{Namespace: "other"})
	wantMeaning(t, err, wire.Refused, `grant create on gameserverallocations.allocation.agones.dev in namespace "other"`,
		"system:serviceaccount:allocrouter:allocrouter")
	wantStatus(t, w.client.Check(t.Context(), "other"), codes.PermissionDenied, "grant create")
	_, err = newClient(t, w.plane.Config("expired")).Allocate(t.Context(), anyServer())
	wantMeaning(t, err, wire.Refused, "credentials")
	w.wantAllocated(1, 0)
}

func TestKeyGetsOneServerThroughTwoRouters(t *testing.T) {
	w := newWorld(t)
	first := w.allocate("match-1", allocator.OutcomeAllocated)
	if second := w.allocate("match-1", allocator.OutcomeAllocated); second != first {
		t.Errorf("got %s and then %s", first, second)
	}
	w.wantAllocated(1, 0)
}

func TestLostReplyIsRecovered(t *testing.T) {
	w := newWorld(t)
	w.local.LoseReplies(1)
	name := w.allocate("match-1", allocator.OutcomeRecovered)
	w.wantAllocated(1, 0)
	if w.local.Allocated()[0].Name != name {
		t.Errorf("got %s, want %v", name, w.local.Allocated())
	}
}

func TestServerOfACallerWhoLeftIsMarked(t *testing.T) {
	ctx, leave := context.WithCancel(t.Context())
	defer leave()
	leaveAfterFirst := func(call context.Context, req any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
		reply, err := handle(call, req)
		if ctx.Err() == nil {
			leave()
			<-call.Done()
		}
		return reply, err
	}
	w := newWorld(t, allocatortest.WithInterceptor(leaveAfterFirst))
	if _, err := w.router().Allocate(ctx, anyServer()); err == nil {
		t.Fatal("the caller got a server")
	}
	select {
	case orphan := <-w.orphans:
		w.wantAllocated(1, 0)
		if orphan.State != allocator.OrphanMarked || w.local.Allocated()[0].Labels["allocrouter/orphan"] != "true" {
			t.Errorf("got %+v and %v", orphan, w.local.Allocated())
		}
	case <-time.After(controlplane.Timeout):
		t.Fatal("no orphan was reported")
	}
}

func TestFailover(t *testing.T) {
	w := newWorld(t)
	w.local.SetFull(true)
	w.allocate("full", allocator.OutcomeNoCapacity, allocator.OutcomeAllocated)
	w.local.SetFull(false)

	// Until the API server knows that Agones is gone, it tries to forward, and that proves nothing.
	w.stopExtension()
	_, err := w.client.Allocate(t.Context(), anyServer())
	if err == nil {
		t.Error("a stopped Agones allocated")
	}
	w.plane.Kubectl(t, "annotate", "apiservice", "v1.allocation.agones.dev", "check=now")
	w.plane.Kubectl(t, "wait", "--for=condition=Available=false", "--timeout=3m", "apiservice/v1.allocation.agones.dev")
	must(t, w.plane.Await(controlplane.AllocationAPIPath, http.StatusServiceUnavailable))
	wantStatus(t, w.client.Check(t.Context(), "default"), codes.Unavailable, "agones-extensions")
	w.allocate("no Agones", allocator.OutcomeNotSent, allocator.OutcomeAllocated)
	w.wantAllocated(0, 2)
}
