package allocatortest_test

import (
	"context"
	"errors"
	"reflect"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/allocrouter/allocrouter/allocator/allocatortest"
	"github.com/allocrouter/allocrouter/mtls"
)

func TestPolicyAndSecretsNameEachOther(t *testing.T) {
	f := inMemory(t, allocatortest.WithEndpoints(2))
	p := f.Policy(1, 100)
	if err := p.Validate(); err != nil {
		t.Error(err)
	}
	if want := []string{"eu.test:443", "eu-2.test:443"}; !slices.Equal(p.Endpoints, want) {
		t.Errorf("endpoints are %v, want %v", p.Endpoints, want)
	}
	var secrets []mtls.Secret
	err := allocatortest.Secrets(f.Cluster).Watch(t.Context(), func(u mtls.Update) { secrets = u.Secrets })
	if err != nil || len(secrets) != 1 || secrets[0].Name != p.SecretName {
		t.Errorf("got Secrets %v and error %v, want only %q", secrets, err, p.SecretName)
	}
}

func TestStartRefuses(t *testing.T) {
	if _, err := allocatortest.Start("eu", allocatortest.WithEndpoints(0)); err == nil {
		t.Error("a cluster started with no endpoint")
	}
	if _, err := allocatortest.Start("eu", allocatortest.WithReplicas(0)); err == nil {
		t.Error("a cluster started with no replica")
	}
	if _, err := allocatortest.Start("eu", allocatortest.WithVersion("old")); err == nil {
		t.Error("a cluster started with a version that is none")
	}
	network := allocatortest.WithNetwork(allocatortest.NewNetwork())
	first := allocatortest.New(t, "eu", network)
	first.SetDown(true)
	if _, err := allocatortest.Start("eu", network); !errors.Is(err, syscall.EADDRINUSE) {
		t.Errorf("a second cluster of one name got %v, want the address in use", err)
	}
	first.Close()
	allocatortest.New(t, "eu", network)
}

func TestOnlyItsOwnClientsAreAccepted(t *testing.T) {
	inBubble(t, func(t *testing.T, f fixture) {
		old := f.Secret()
		renewed := f.RenewSecret()
		if slices.Equal(old.Certificate, renewed.Certificate) {
			t.Error("the certificate was not renewed")
		}
		wantCode(t, f.dialAs(t, old, 0).checkHealth(t.Context()), codes.OK)
		wantCode(t, f.dialAs(t, renewed, 0).checkHealth(t.Context()), codes.OK)
		wantCode(t, f.dialAs(t, inMemory(t).Secret(), 0).checkHealth(t.Context()), codes.Unavailable)
		synctest.Wait()
		if n := f.Connections(); n != 2 {
			t.Errorf("%d connections are open, want 2", n)
		}
	})
}

func TestLedgerSharesNothingWithItsCallers(t *testing.T) {
	f := inMemory(t, allocatortest.WithServers(1))
	like := func(name string) allocatortest.GameServer {
		return allocatortest.GameServer{
			Name: name, Namespace: "games", Allocated: true, ReadyAt: time.Unix(1, 0), Matches: 1,
			Labels:      map[string]string{"mode": "duel"},
			Annotations: map[string]string{"map": "dust"},
			Counters:    map[string]allocatortest.Counter{"rooms": {Count: 1, Capacity: 2}},
			Lists:       map[string]allocatortest.List{"players": {Values: []string{"ann"}, Capacity: 2}},
		}
	}
	given := like("duel")
	f.AddServers(1, given)
	for _, gs := range []allocatortest.GameServer{given, f.Servers()[1]} {
		gs.Lists["players"].Values[0] = "changed"
		clear(gs.Labels)
		clear(gs.Annotations)
		clear(gs.Counters)
		clear(gs.Lists)
	}
	if got, want := f.Allocated(), like("duel-2"); len(got) != 1 || !reflect.DeepEqual(got[0], want) {
		t.Errorf("got %+v, want only %+v", got, want)
	}
}

func TestReleaseDeletesTheServer(t *testing.T) {
	f := inMemory(t, allocatortest.WithServers(2))
	c := f.dial(t)
	wantCode(t, c.allocate(t.Context(), "a"), codes.OK)
	f.Release("eu-1")
	f.Release("eu-1")
	wantCode(t, c.lookUp(t.Context(), "a"), codes.ResourceExhausted)
	if left := f.Servers(); len(left) != 1 || left[0].Name != "eu-2" {
		t.Errorf("%+v are left, want only eu-2", left)
	}
}

func TestConcurrentCallsNeverShareAServer(t *testing.T) {
	const servers = 200
	f := inMemory(t, allocatortest.WithServers(servers), allocatortest.WithEndpoints(2))
	replicas := []client{f.dial(t), f.dialAs(t, f.Secret(), 1)}
	var wg sync.WaitGroup
	for i := range servers {
		wg.Go(func() {
			if err := replicas[i%2].allocate(t.Context(), strconv.Itoa(i)); err != nil {
				t.Error(err)
			}
		})
	}
	wg.Wait()
	f.wantAllocated(t, servers)
}

func TestABatchHidesTheServersThatItTook(t *testing.T) {
	inBubble(t, func(t *testing.T, f fixture) {
		c := f.dial(t)
		start := time.Now()
		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		defer cancel()
		wantCode(t, c.allocate(ctx, "left"), codes.DeadlineExceeded)
		wantCode(t, c.allocate(t.Context(), "a"), codes.OK)
		f.wantAllocated(t, 1)

		answers := make(chan codes.Code)
		for range 2 {
			go func() { answers <- status.Code(c.lookUp(t.Context(), "a")) }()
		}
		if a, b := <-answers, <-answers; min(a, b) != codes.OK || max(a, b) != codes.ResourceExhausted {
			t.Errorf("two lookups in a batch got %v and %v, want a hit and a miss", a, b)
		}
		if took := time.Since(start); took != time.Second {
			t.Errorf("two batches took %v", took)
		}
	}, allocatortest.WithBatches(500*time.Millisecond))
}

func TestInterceptorSeesOnlyAllocate(t *testing.T) {
	refuse := func(ctx context.Context, _ any, _ *grpc.UnaryServerInfo, _ grpc.UnaryHandler) (any, error) {
		return nil, status.Error(codes.PermissionDenied, metadata.ValueFromIncomingContext(ctx, "who")[0])
	}
	inBubble(t, func(t *testing.T, f fixture) {
		c := f.dial(t)
		wantCode(t, c.checkHealth(t.Context()), codes.OK)
		err := c.allocate(metadata.AppendToOutgoingContext(t.Context(), "who", "ann"), "a")
		if status.Convert(err).Message() != "ann" || f.Calls() != 1 {
			t.Errorf("got %v after %d calls, want the interceptor's answer after 1", err, f.Calls())
		}
	}, allocatortest.WithInterceptor(refuse))
}

func TestWithoutHealth(t *testing.T) {
	inBubble(t, func(t *testing.T, f fixture) {
		wantCode(t, f.dial(t).checkHealth(t.Context()), codes.Unimplemented)
	}, allocatortest.WithoutHealth())
}

func TestEndlessServers(t *testing.T) {
	f := inMemory(t, allocatortest.WithEndlessServers())
	c := f.dial(t)
	for i, key := range []string{"first", "second"} {
		reply, err := c.send(t.Context(), labelling(key, "x"))
		wantCode(t, err, codes.OK)
		labels := reply.GetMetadata().GetLabels()
		if reply.GetGameServerName() != "eu-"+strconv.Itoa(i+1) || len(labels) != 2 || labels[key] != "x" {
			t.Errorf("reply %d is %v", i, reply)
		}
	}
	wantCode(t, c.lookUp(t.Context(), "a"), codes.ResourceExhausted)
	f.wantAllocated(t, 0)
}

func TestOwnPortClosesIdleAndChattyConnections(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := inMemory(t)
		idle := f.dial(t)
		pings := keepalive.ClientParameters{Time: 10 * time.Second, PermitWithoutStream: true}
		chatty := f.dialAs(t, f.Secret(), 0, grpc.WithKeepaliveParams(pings))
		wantCode(t, errors.Join(idle.checkHealth(t.Context()), chatty.checkHealth(t.Context())), codes.OK)
		for _, want := range []int{1, 0} {
			time.Sleep(3 * time.Minute)
			if n := f.Connections(); n != want {
				t.Errorf("%d connections are open, want %d", n, want)
			}
		}
	})
}

func TestSharedPortServes250StreamsAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := inMemory(t, allocatortest.WithSharedPort(), allocatortest.WithServers(300))
		f.SetDelay(time.Second)
		c := f.dial(t)
		var wg sync.WaitGroup
		for range 300 {
			wg.Go(func() { _ = c.allocate(t.Context(), "a") }) // the ledger tells how they did
		}
		synctest.Wait()
		f.wantAllocated(t, 250)
		wg.Wait()
		f.wantAllocated(t, 300)
	})
}

// A round should cost the same whatever the ledger's size.
func BenchmarkAllocateAndLookUp(b *testing.B) {
	for _, servers := range []int{100, 100_000} {
		b.Run(strconv.Itoa(servers), func(b *testing.B) {
			f := inMemory(b, allocatortest.WithServers(servers/2))
			f.AddServers(servers/2, allocatortest.GameServer{Allocated: true})
			c := f.dial(b)
			for i := 0; b.Loop(); i++ {
				f.AddServers(1, allocatortest.GameServer{})
				wantCode(b, c.allocate(b.Context(), strconv.Itoa(i)), codes.OK)
				reply, err := c.send(b.Context(), lookup(strconv.Itoa(i)))
				wantCode(b, err, codes.OK)
				f.Release(reply.GetGameServerName())
			}
		})
	}
}
