package cli

import (
	"context"
	"errors"
	"net/url"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/internal/target"
	"github.com/allocrouter/allocrouter/internal/wire"
	"github.com/allocrouter/allocrouter/mtls"
	"github.com/allocrouter/allocrouter/policy"
	"github.com/allocrouter/allocrouter/transport"
)

// direct sends each request once, to one endpoint, as any client would. Through a
// Router, an allocator server would take the request for one that was relayed.
type direct struct {
	pool     *transport.Pool
	endpoint *transport.Endpoint
	address  string
	// warn says, once, that the endpoint did not read the call options.
	warn func()
}

func newDirect(ctx context.Context, policies policy.Source, secrets mtls.Source, out *output) (*direct, error) {
	only, _, err := loadPolicies(ctx, policies)
	if err != nil {
		return nil, err
	}
	update, err := first(ctx, secrets.Watch)
	if err != nil {
		return nil, err
	}
	var keyring target.Keyring
	keyring.Set(update.Secrets)
	targets, err := keyring.Targets(only[0])
	if err != nil {
		return nil, errors.New(asFlags.Replace(errors.Join(append(update.Problems, err)...).Error()))
	}
	pool := transport.NewPool(transport.Config{Connections: 1})
	warn := sync.OnceFunc(func() {
		out.note("warning: this is not an allocator-server, so --idempotency-key, --prefer and --at-most-once had no effect; use --policies for those")
	})
	return &direct{pool: pool, endpoint: pool.Endpoint(targets[0], nil), address: targets[0].Address, warn: warn}, nil
}

func (d *direct) allocate(ctx context.Context, req *allocationpb.AllocationRequest, opts []grpc.CallOption) *allocation {
	var header metadata.MD
	server, began := new(allocationpb.AllocationResponse), time.Now()
	err := d.endpoint.Call(allocator.OutgoingContext(ctx, opts...), 0, allocationpb.AllocateMethod, req, server, grpc.Header(&header))
	try := attempt{Endpoint: d.address, Outcome: allocator.OutcomeAllocated, Duration: time.Since(began)}
	a := &allocation{Result: endAllocated}
	if failure, failed := errors.AsType[*transport.Error](err); failed {
		a.Result, try.Outcome = judge(failure)
		a.Error, try.Fault = err.Error(), faultOf(err, true)
	} else {
		a.Server = (*gameServer)(server)
		a.Cluster, _ = url.PathUnescape(strings.Join(header.Get(wire.ClusterHeader), ","))
		if a.Cluster == "" && len(opts) > 0 {
			d.warn()
		}
	}
	a.Attempts = []attempt{try}
	return a
}

func judge(failure *transport.Error) (ending, allocator.Outcome) {
	if !failure.Sent {
		return endUnavailable, allocator.OutcomeNotSent
	}
	switch wire.Meaning(status.Convert(failure.Err)) {
	case wire.NoCapacity:
		return endNoCapacity, allocator.OutcomeNoCapacity
	case wire.InvalidRequest:
		return endInvalid, allocator.OutcomeInvalid
	case wire.NoPolicy:
		return endNoPolicy, allocator.OutcomeRefused
	case wire.Overloaded:
		return endUnavailable, allocator.OutcomeContention
	case wire.OutcomeUnknown:
		return endUnknown, allocator.OutcomeUnknown
	default:
		return endUnavailable, allocator.OutcomeRefused
	}
}

func (d *direct) close(context.Context) []orphan {
	d.pool.Close()
	return nil
}
