package routes

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/internal/outcome"
	"github.com/allocrouter/allocrouter/policy"
	"github.com/allocrouter/allocrouter/transport"
)

// poolID is what policies must have in common to share connections.
type poolID struct {
	address, namespace, secret, serverCA string
	tls                                  policy.TLS
}

// pooledBackend is the pooled gRPC connections to one address.
type pooledBackend struct {
	*transport.Endpoint
	address string
	// intercepted is set if the user's dial options may look at a reply, which must then be decoded.
	intercepted bool
	// owner is the first policy that uses it, and speaks for it in logs and metrics.
	owner atomic.Pointer[policy.Policy]

	wasDown     atomic.Bool
	recoveredAt atomic.Pointer[time.Time]
}

func (b *pooledBackend) RecoveredAt() time.Time {
	if at := b.recoveredAt.Load(); at != nil {
		return *at
	}
	return time.Time{}
}

func (b *pooledBackend) Allocate(ctx context.Context, call Call) Answer {
	if call.MayPassThrough != nil && !b.intercepted {
		return b.allocateUndecoded(ctx, call)
	}
	reply := new(allocationpb.AllocationResponse)
	err := b.Call(ctx, call.ConnectTimeout, allocationpb.AllocateMethod, call.Request, reply, call.Options...)
	if err != nil {
		return answerOfTransportError(err)
	}
	return answerOfReply(reply)
}

func (b *pooledBackend) allocateUndecoded(ctx context.Context, call Call) Answer {
	var undecoded emptypb.Empty // it knows no field, so it keeps them all as they came
	err := b.Call(ctx, call.ConnectTimeout, allocationpb.AllocateMethod, call.Request, &undecoded, call.Options...)
	if err != nil {
		return answerOfTransportError(err)
	}
	encoded := undecoded.ProtoReflect().GetUnknown()
	if call.MayPassThrough(encoded) {
		if reply := passThrough(encoded); reply.GetGameServerName() != "" {
			return Answer{Outcome: outcome.Allocated, Reply: reply, Undecoded: true}
		}
	}
	reply := new(allocationpb.AllocationResponse)
	if err := proto.Unmarshal(encoded, reply); err != nil {
		return answerOfError(fmt.Errorf("the reply from %s cannot be decoded: %w", b.address, err), true)
	}
	return answerOfReply(reply)
}

func answerOfTransportError(err error) Answer {
	failure, ok := errors.AsType[*transport.Error](err)
	if !ok {
		return answerOfError(err, true)
	}
	answer := answerOfError(failure.Err, failure.Sent)
	if answer.Outcome == outcome.Invalid {
		failure = &transport.Error{Stage: failure.Stage, Address: failure.Address, Sent: failure.Sent, Err: answer.Err}
	}
	answer.Err = failure
	return answer
}

// connectionChanged reports what the pool's probes find.
func (f *Follower) connectionChanged(b *pooledBackend, cause error) {
	wasDown := b.wasDown.Swap(b.Down())
	if wasDown && !b.Down() {
		b.recoveredAt.Store(new(time.Now()))
	}
	owner := b.owner.Load()
	log := f.config.Logger.With("cluster", owner.Cluster(), "policy", owner.Name, "endpoint", b.address)
	switch {
	case cause == nil:
		log.Info("endpoint is back")
	case b.Down():
		f.config.Ejected(owner)
		log.Warn("endpoint ejected: it cannot be reached", "error", cause)
	default:
		log.Warn("endpoint takes no new connections; the open ones still serve", "error", cause)
	}
}
