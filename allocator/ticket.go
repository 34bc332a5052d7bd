package allocator

import (
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/internal/keys"
	"github.com/allocrouter/allocrouter/internal/wire"
)

const (
	// maxTicketBytes bounds a request that is kept in the store, and rewritten with each lease.
	maxTicketBytes = 64 << 10
	// maxStoredDetail bounds the text of the error that ended a ticket's wait.
	maxStoredDetail = 1024
)

// Async has a call that must wait for capacity return [ErrPending] at once. Its wait
// goes on as a ticket, which needs no connection. The call must have an
// [IdempotencyKey] and a [WaitForCapacity], and its request at most 64 KiB.
//
// Ask for the ticket with [Router.Find], or by repeating the call, and cancel it
// with [Router.Release]. One that nobody has asked about for a minute ends, and its
// server is given back if it has got one. With [WithStore] any router answers for
// a ticket, and another carries it on in its place when its router stops. That
// one has neither the call's gRPC options nor its metadata.
func Async() grpc.CallOption {
	return wire.Option{Apply: func(o *wire.Options) { o.Async = true }}
}

// setTicket prepares the ticket of a call that wants one.
func (r *request) setTicket(ctx context.Context) error {
	if !r.options.Async {
		return nil
	}
	if r.size > maxTicketBytes {
		return fmt.Errorf("it has %d bytes, and the limit for a ticket is %d", r.size, maxTicketBytes)
	}
	message := proto.CloneOf(r.Message)
	message.Namespace = r.Namespace
	encoded, err := proto.Marshal(message)
	if err != nil {
		return err
	}
	ticket := &keys.Ticket{Request: encoded, Scope: wire.ScopeOf(ctx), LocalOnly: r.options.LocalOnly, Until: r.intent.Terms.WaitUntil}
	for _, text := range r.options.Headers() {
		ticket.Headers = append(ticket.Headers, []byte(text)) // a key need not be UTF-8
	}
	r.intent.Ticket = ticket
	return nil
}

// resumeTickets carries on the tickets that this router takes over, until it closes.
func (r *Router) resumeTickets() {
	for {
		select {
		case ticket := <-r.keys.Tickets():
			if err := r.resume(ticket); err != nil {
				r.config.logger.Warn("a ticket of another router cannot be carried on", "error", err)
			}
		case <-r.closed:
			return
		}
	}
}

func (r *Router) resume(ticket *keys.Ticket) error {
	message := new(allocationpb.AllocationRequest)
	if err := proto.Unmarshal(ticket.Request, message); err != nil {
		return err
	}
	headers := metadata.MD{}
	for i := 0; i+1 < len(ticket.Headers); i += 2 {
		headers.Append(string(ticket.Headers[i]), string(ticket.Headers[i+1]))
	}
	ctx := metadata.NewOutgoingContext(wire.WithScope(context.Background(), ticket.Scope), headers)
	localOnly := wire.Option{Apply: func(o *wire.Options) { o.LocalOnly = ticket.LocalOnly }}
	request := &request{began: time.Now()}
	ctx, refusal := request.read(ctx, r, message, []grpc.CallOption{localOnly})
	switch {
	case refusal != nil:
		return refusal
	case !request.options.Keyed:
		return errors.New("it has no key")
	case !r.enter():
		return nil
	}
	defer r.calls.Done()
	if claim, ctx := r.keys.Resume(ctx, request.intent, ticket); claim != nil {
		r.runInBackground(ctx, r.newCall(request, claim), new(result))
	}
	return nil
}

// finishTicket counts and records the end of a ticket's wait, unless another router carries it on.
func (r *Router) finishTicket(ctx context.Context, request *request, end result) {
	if end.err != nil && end.err.forTicket() == nil {
		return
	}
	ctx, span := r.telemetry.StartCall(ctx)
	end.report.Region = request.regionOf(r.routes.Snapshot(), &end.report)
	r.finishCall(ctx, span, request, &end)
}

// forTicket returns the error as a ticket's record keeps it. It is nil if the call was only cut short.
func (e *Error) forTicket() *keys.Failure {
	if e == nil || e.ended != nil || e.reason == wire.Closed || e.reason == wire.Overloaded {
		return nil
	}
	return &keys.Failure{Reason: e.reason, Detail: wire.Shorten(e.explanation(), maxStoredDetail)}
}
