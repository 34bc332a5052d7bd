package allocator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/internal/agones"
	"github.com/allocrouter/allocrouter/allocator/internal/backend"
	"github.com/allocrouter/allocrouter/allocator/internal/keys"
	"github.com/allocrouter/allocrouter/internal/wire"
)

const (
	// maxRequestBytes leaves room, within an allocator's 4 MiB, for writing
	// the selectors and the metadata in both of their forms.
	maxRequestBytes = 1536 << 10
	// maxHops is how many routers a request may have passed before this one. It
	// ends a loop among replicas, which do not know each other's ids.
	maxHops = 3
)

// request is what a caller asked for: its message, options and headers.
type request struct {
	backend.Request
	began   time.Time
	size    int // in bytes
	options wire.Options
	intent  *keys.Intent
	// seed fixes the weighted order.
	seed uint64

	grpcOptions []grpc.CallOption
	reportTo    *Report
	recordTo    *Record
	headerTo    *metadata.MD
}

// read fills in r. It returns the context to call clusters with, or why the request is refused.
func (r *request) read(
	ctx context.Context, router *Router, message *allocationpb.AllocationRequest, opts []grpc.CallOption,
) (context.Context, *Error) {
	outgoing, _ := metadata.FromOutgoingContext(ctx)
	if err := r.readOptions(outgoing, opts); err != nil {
		return ctx, invalidRequestError(err)
	}
	if err := r.checkMessage(message); err != nil {
		return ctx, invalidRequestError(err)
	}
	r.Request = backend.NewRequest(message, router.config.namespace)
	r.options.LocalOnly = r.options.LocalOnly && router.routes.Snapshot().Local != nil
	router.checkLabel(r)

	via := outgoing.Get(wire.ViaHeader) // from a Router that has this one as its local allocator
	if len(via) == 0 {
		via = metadata.ValueFromIncomingContext(ctx, wire.ViaHeader)
	}
	r.setIntent(ctx, &router.config, len(via) > 0)
	cameBack := !r.options.LocalOnly && slices.Contains(via, router.id)
	if cameBack || len(via) > maxHops {
		return ctx, &Error{reason: wire.NoCapacity, detail: "the policies of these routers lead in a loop"}
	}
	return metadata.NewOutgoingContext(ctx, router.forwardedMetadata(outgoing, via)), nil
}

// setIntent works out the call's key and terms. A request is relayed if another router sent it.
func (r *request) setIntent(ctx context.Context, config *config, relayed bool) {
	deadline, _ := ctx.Deadline()
	r.intent = &keys.Intent{
		KeyText: r.options.Key,
		Arrived: r.began,
		Terms: keys.Terms{
			Deadline:   cmp.Or(deadline, r.began.Add(config.totalTimeout+r.options.Wait)),
			AtMostOnce: r.options.AtMostOnce || config.atMostOnce || relayed,
		},
		Shared:     r.MayShareServer(),
		Counted:    r.HasCounterActions(),
		Unlabelled: config.unlabelled,
		Relayed:    relayed,
		Options:    r.detachedOptions(),
	}
	if r.options.Wait > 0 {
		r.intent.Terms.WaitUntil = r.began.Add(r.options.Wait)
	}
	r.seed = rand.Uint64()
	if r.options.Keyed {
		r.intent.Key = agones.NewKey(r.options.Key, &r.Request)
		r.seed = r.intent.Key.ID.Seed()
	}
}

func (r *request) readOptions(outgoing metadata.MD, opts []grpc.CallOption) (err error) {
	if len(outgoing) > 0 {
		r.options, err = wire.ReadMetadata(outgoing)
	}
	for _, opt := range opts {
		switch opt := opt.(type) {
		case wire.Option:
			opt.Apply(&r.options)
		case reportOption:
			r.reportTo = opt.report
		case wire.RecordTo[Record]:
			r.recordTo = opt.Record
		case grpc.MaxSendMsgSizeCallOption, grpc.MaxRecvMsgSizeCallOption: // a reply refused for its size is a server lost
		case grpc.HeaderCallOption:
			r.headerTo = opt.HeaderAddr
			r.grpcOptions = append(r.grpcOptions, opt)
		default:
			r.grpcOptions = append(r.grpcOptions, opt)
		}
	}
	if err != nil {
		return err
	}
	return r.options.Validate()
}

func (r *request) checkMessage(message *allocationpb.AllocationRequest) error {
	if message == nil {
		return errors.New("the request is nil")
	}
	r.size = r.options.RequestBytes
	if r.size == 0 {
		if err := wire.CheckCounts(message); err != nil {
			return err
		}
		r.size = proto.Size(message)
	}
	if r.size > maxRequestBytes {
		return fmt.Errorf("it has %d bytes, and the limit is %d", r.size, maxRequestBytes)
	}
	if r.size > wire.MaxAnnotationBytes {
		return wire.CheckAnnotations(message)
	}
	return nil
}

// forwardedMetadata drops the headers that were meant for this router, and adds it to the via header.
func (r *Router) forwardedMetadata(outgoing metadata.MD, via []string) metadata.MD {
	wire.DeleteOptions(outgoing)
	delete(outgoing, wire.ViaHeader)
	if len(outgoing)+len(via) == 0 {
		return r.via
	}
	return metadata.Join(outgoing, metadata.MD{wire.ViaHeader: append(via, r.id)})
}

// detached returns a copy that is safe to use once the caller has returned.
func (r *request) detached() *request {
	copied := &request{Request: r.Request, began: r.began, size: r.size, options: r.options, intent: r.intent, seed: r.seed}
	copied.grpcOptions = r.intent.Options
	if !r.options.OwnsRequest {
		copied.Request = r.Clone()
	}
	return copied
}

// detachedOptions are the caller's gRPC options that write to nothing of its own.
func (r *request) detachedOptions() []grpc.CallOption {
	return slices.DeleteFunc(slices.Clone(r.grpcOptions), func(opt grpc.CallOption) bool {
		switch opt.(type) {
		case grpc.HeaderCallOption, grpc.TrailerCallOption, grpc.PeerCallOption, grpc.OnFinishCallOption:
			return true
		}
		return false
	})
}

// deliver hands the report to a caller who asked for it.
func (r *request) deliver(result *result) {
	if r.reportTo != nil {
		*r.reportTo = result.report
	}
	if r.headerTo == nil || result.reply == nil {
		return
	}
	*r.headerTo = r.headerTo.Copy()
	for _, name := range wire.ServedHeaders { // a router further on has set its own
		delete(*r.headerTo, name)
	}
	report := &result.report
	served := wire.Served{Cluster: report.Cluster, Choice: report.Choice, Replayed: report.Replayed, Unconfirmed: report.Unconfirmed}
	for pair := range slices.Chunk(served.Headers(), 2) {
		r.headerTo.Set(pair[0], pair[1])
	}
}
