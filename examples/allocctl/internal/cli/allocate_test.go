package cli_test

import (
	"context"
	"io"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/allocrouter/allocrouter/allocator/allocatortest"
	"github.com/allocrouter/allocrouter/examples/allocctl/internal/cli"
	"github.com/allocrouter/allocrouter/internal/render"
	"github.com/allocrouter/allocrouter/internal/wire"
)

// before runs hook ahead of each allocation. An error is the cluster's answer.
func before(hook func(context.Context) error) allocatortest.Option {
	return allocatortest.WithInterceptor(func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
		if err := hook(ctx); err != nil {
			return nil, err
		}
		return handle(ctx, req)
	})
}

func directly(c *allocatortest.Cluster) string {
	return "allocate --endpoint " + c.Endpoints()[0] + " --secrets-dir " + c.Name()
}

func TestAllocateThroughPolicies(t *testing.T) {
	eu := allocatortest.New(t, "eu", allocatortest.WithServers(5))
	us := allocatortest.New(t, "us", allocatortest.WithServers(5))
	enter(t, eu, us)
	const allocate = "allocate --policies p.yaml "
	for range 2 {
		ctl(t, allocate+"--idempotency-key m1 --prefer us", 0, "server   us-1")
	}
	write(t, "r.yaml", []byte("selectors: [{matchLabels: {agones.dev/fleet: arena}}]\nmetaPatch: {labels: {map: dunes}}"))
	ctl(t, allocate+"-f r.yaml --label mode=duel -o json", 0, `"gameServerName": "eu-1"`, `"map": "dunes"`, `"mode": "duel"`)
	ctl(t, allocate+"-f r.yaml --fleet other", 2, "the file has selectors")
	ctl(t, allocate+"--fleet other", 3, "no capacity")
	ctl(t, allocate+"--policy-selector a=b", 5, "policy selector")
	ctl(t, allocate+"--label a=!", 6, "stage: call")
	eu.LoseReplies(1)
	ctl(t, allocate, 0, "recovered", "server   eu-2")
	eu.SetRejectClients(true)
	ctl(t, allocate, 0, "server   us-2")
	us.SetDown(true)
	// Only a call that no cluster serves is sure to try one whose connection has failed already.
	ctl(t, allocate, 4, "not sent", "stage: our certificate rejected", "nothing was allocated")
}

func TestAllocateShowsWhyAClusterWasPassedOver(t *testing.T) {
	eu := allocatortest.New(t, "eu", allocatortest.WithServers(1))
	us := allocatortest.New(t, "us", allocatortest.WithServers(1))
	enter(t, eu, us)
	capped := eu.Policy(0, 100)
	capped.Steering.MaxShare = 0.01
	write(t, "p.yaml", render.Policy(capped), render.Secret(eu.Secret()), render.Policy(us.Policy(1, 100)), render.Secret(us.Secret()))
	const allocate = "allocate --policies p.yaml --idempotency-key m1" // a key fixes the draw
	ctl(t, allocate, 0, "passed over eu: over its max-share", "server   us-1")
	ctl(t, allocate+" -o json", 0, `"passedOver"`, `"reason": "over its max-share"`)
}

func TestAllocateReportsOrphans(t *testing.T) {
	eu := allocatortest.New(t, "eu", before(func(context.Context) error { return status.Error(codes.Internal, "bad gateway") }))
	enter(t, eu)
	ctl(t, "allocate --policies p.yaml --at-most-once --orphan-wait 0", 7, "orphan (unresolved): any server labelled allocrouter/attempt=")
}

func TestAllocateAtOneEndpoint(t *testing.T) {
	var headers atomic.Pointer[metadata.MD]
	var answer atomic.Pointer[status.Status]
	eu := allocatortest.New(t, "eu", allocatortest.WithServers(1), before(func(ctx context.Context) error {
		md, _ := metadata.FromIncomingContext(ctx)
		headers.Store(&md)
		return answer.Load().Err()
	}))
	enter(t, eu)
	ctl(t, directly(eu)+" --idempotency-key m1 --prefer region=eu --only", 0, "server   eu-1", "had no effect")
	options, _ := wire.ReadMetadata(*headers.Load())
	if options.Key != "m1" || options.Label != "region" || !options.Only || headers.Load().Get(wire.ViaHeader) != nil {
		t.Errorf("the headers were %v", headers.Load())
	}
	for reply, code := range map[*status.Status]int{
		status.New(codes.NotFound, wire.NoServerMessage):                3,
		wire.Overloaded.Status(codes.ResourceExhausted, "busy"):         4,
		status.New(codes.Aborted, wire.ContentionMessage):               4,
		status.New(codes.PermissionDenied, "no"):                        4,
		status.New(codes.Unknown, wire.NoPolicyMessage):                 5,
		status.New(wire.InvalidCode, "bad"):                             6,
		status.New(codes.Unavailable, "a proxy lost it"):                7,
		wire.OutcomeUnknown.Status(codes.Unknown, wire.NoServerMessage): 7,
	} {
		answer.Store(reply)
		calls := eu.Calls()
		ctl(t, directly(eu), code, reply.Message())
		if eu.Calls() != calls+1 {
			t.Errorf("%v: the request was sent %d times", reply, eu.Calls()-calls)
		}
	}
	eu.SetDown(true)
	ctl(t, directly(eu), 4, "stage: connect")
}

func TestAServersTextStaysText(t *testing.T) {
	eu := allocatortest.New(t, "eu", before(func(context.Context) error {
		return status.Error(codes.InvalidArgument, "a\x1b[2J\nb\u009b\u202e")
	}))
	enter(t, eu)
	ctl(t, directly(eu), 6, `a\x1b[2J\nb\u009b\u202e`)
	ctl(t, directly(eu)+" -o json", 6, `a\u001b[2J\nb\u009b\u202e`)
}

func TestBatch(t *testing.T) {
	// No call is answered until three are in flight.
	var arrived atomic.Int32
	together := make(chan struct{})
	eu := allocatortest.New(t, "eu", allocatortest.WithServers(6), before(func(ctx context.Context) error {
		if arrived.Add(1) == 3 {
			close(together)
		}
		select {
		case <-together:
		case <-ctx.Done():
		}
		return ctx.Err()
	}))
	us := allocatortest.New(t, "us", allocatortest.WithServers(2))
	enter(t, eu, us)
	const batch = "allocate --policies p.yaml --concurrency 3 --timeout 5s "
	for range 2 {
		ctl(t, batch+"--count 4 --idempotency-key m", 0, "allocated 4 of 4", "eu       4")
	}
	ctl(t, batch+"--count 7", 3, "allocated 4 of 7", "us       2        50%", "no capacity: 3")
}

func TestInterruptLetsTheCallFinish(t *testing.T) {
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	eu := allocatortest.New(t, "eu", allocatortest.WithServers(5), before(func(context.Context) error { interrupt(); return nil }))
	enter(t, eu)
	var out strings.Builder
	code := cli.Run(ctx, strings.Fields("allocate --policies p.yaml --count 5"), nil, &out, io.Discard)
	if code != 130 || !strings.Contains(out.String(), "allocated 1 of 5") || len(eu.Allocated()) != 1 {
		t.Errorf("exit code %d with %d servers taken:\n%s", code, len(eu.Allocated()), &out)
	}
}

// startFake runs "allocctl fake" and returns once it serves.
func startFake(t *testing.T) (stop func() int) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	reader, writer := io.Pipe()
	exited := make(chan int, 1)
	go func() {
		exited <- cli.Run(ctx, []string{"fake", "-o", "json"}, nil, writer, writer)
		writer.Close()
	}()
	_, _ = reader.Read(make([]byte, 4096)) // its result is one write
	return func() int { cancel(); reader.Close(); return <-exited }
}

func TestFake(t *testing.T) {
	enter(t)
	stop := startFake(t)
	ctl(t, "check --strict --policies fake.yaml", 0)
	ctl(t, "allocate --policies fake.yaml --fleet arena --prefer region=us", 0, "server   us-1")
	code := stop()
	if _, err := os.Stat("fake.yaml"); code != 0 || err == nil {
		t.Errorf("exit code %d, and the file's state is %v", code, err)
	}
}

func TestFlagsKeepTheirValues(t *testing.T) {
	eu := allocatortest.New(t, "eu", allocatortest.WithServers(1))
	enter(t, eu)
	const config = `{"url":"a?b=c","n":1}`
	ctl(t, "allocate --policies p.yaml --fleet arena -l agones.dev/fleet=duel", 2, `the fleet "duel"`)
	ctl(t, "allocate --policies p.yaml --annotation config", 2, "key=value")
	ctl(t, "allocate --policies p.yaml --annotation map=dunes --annotation config="+config, 0)
	if got := eu.Allocated()[0].Annotations; got["config"] != config || got["map"] != "dunes" {
		t.Errorf("the server has the annotations %q", got)
	}
}
