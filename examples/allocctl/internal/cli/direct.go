package cli

import (
	"cmp"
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
	"github.com/allocrouter/allocrouter/internal/outcome"
	"github.com/allocrouter/allocrouter/internal/serverapi"
	"github.com/allocrouter/allocrouter/internal/wire"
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

func newDirect(ctx context.Context, to *destination, out *output) (*direct, error) {
	loaded, err := to.load(ctx)
	if err != nil {
		return nil, err
	}
	if len(loaded.policies) == 0 {
		return nil, errors.Join(loaded.problems...)
	}
	targets, err := loaded.keyring.Targets(loaded.policies[0])
	if err != nil {
		return nil, errors.Join(append(loaded.problems, err)...)
	}
	pool := transport.NewPool(transport.Config{Connections: 1})
	warn := sync.OnceFunc(func() {
		out.note("warning: this is not an allocator-server, so --idempotency-key, --prefer, --in-cluster, --latency, --wait " +
			"and --at-most-once had no effect; use --policies for those")
	})
	return &direct{pool: pool, endpoint: pool.Endpoint(transport.Target(targets[0]), nil), address: targets[0].Address, warn: warn}, nil
}

func (d *direct) allocate(ctx, interrupted context.Context, req *allocationpb.AllocationRequest, options wire.Options) *allocation {
	ctx, cancel := context.WithCancel(allocator.OutgoingContext(ctx, asCallOption(options)))
	defer cancel()
	if options.Wait > 0 { // leaving is the only way to end a wait at the server
		unregister := context.AfterFunc(interrupted, cancel)
		defer unregister()
	}
	var header, trailer metadata.MD
	server := new(allocationpb.AllocationResponse)
	began := time.Now()
	err := d.endpoint.Call(ctx, 0, allocationpb.AllocateMethod, req, server, grpc.Header(&header), grpc.Trailer(&trailer))
	try := attempt{Endpoint: d.address, Duration: time.Since(began)}
	a := &allocation{}
	waited := metadata.Join(header, trailer).Get(serverapi.WaitedHeader)
	a.Waited, _ = time.ParseDuration(strings.Join(waited, "")) // it is 0 without the header
	failure, failed := errors.AsType[*transport.Error](err)
	switch {
	case failed:
		answer := status.Convert(failure.Err)
		try.Outcome = outcome.OfError(answer, failure.Sent)
		try.Fault = faultOf(err)
		a.Result = endingOf(try.Outcome, answer)
		a.Error = err.Error()
		a.noFleet = wire.ReasonOf(answer) == wire.NoFleet
	case outcome.OfReply(server) == outcome.NoCapacity:
		try.Outcome = allocator.OutcomeNoCapacity
		a.Result = endNoCapacity
		a.Error = wire.NoServerMessage
	default:
		try.Outcome = allocator.OutcomeAllocated
		a.Result = endAllocated
		a.Server = (*gameServer)(server)
		a.Replayed = len(header.Get(wire.ReplayedHeader)) > 0
		a.Unconfirmed = len(header.Get(wire.UnconfirmedHeader)) > 0
		a.Cluster, _ = url.PathUnescape(strings.Join(header.Get(wire.ClusterHeader), ","))
	}
	ignoredOptions := a.Result == endAllocated && a.Cluster == "" && len(options.Headers()) > 0
	ignoredWait := a.Result == endNoCapacity && options.Wait > 0 && len(waited) == 0
	if ignoredOptions || ignoredWait {
		d.warn()
	}
	if a.Result == endEnded || a.Result == endPending || a.Result == endCanceled { // these are no cluster's answers
		a.Place = placeOf(failure.Err)
		a.Error = status.Convert(failure.Err).Message()
		return a
	}
	a.Attempts = []attempt{try}
	return a
}

// endingOf is how a call ends whose only attempt failed.
func endingOf(result allocator.Outcome, answer *status.Status) ending {
	switch result {
	case allocator.OutcomeNotSent:
		return endUnavailable
	case allocator.OutcomeInvalid:
		return endInvalid
	default: // Agones gives no reason, so its answer is read for one
		return cmp.Or(endingOfReason[wire.ReasonOf(answer)], endingOfReason[wire.Meaning(answer)], endUnavailable)
	}
}

func (d *direct) close(context.Context) []orphan {
	d.pool.Close()
	return nil
}
