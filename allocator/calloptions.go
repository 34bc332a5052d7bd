package allocator

import (
	"context"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/allocrouter/allocrouter/internal/wire"
)

// IdempotencyKey makes calls with the same key, in one namespace, get the same
// game server. Use the match's id. Any string is a key, the empty one included.
//
// The Router remembers a key for ten minutes, and refuses it for a different
// request with [ErrInvalidRequest]. Later, or in another process, the same
// request finds its server by a label. That is best effort: two processes that
// ask at the same moment, or that reach different clusters, get a server each.
func IdempotencyKey(key string) grpc.CallOption {
	return wire.Option{Apply: func(o *wire.Options) {
		o.Key = key
		o.Keyed = true
	}}
}

// AtMostOnce makes a call fail with [ErrOutcomeUnknown] when a reply is lost
// and cannot be recovered, rather than go on and risk taking a second server.
func AtMostOnce() grpc.CallOption {
	return wire.Option{Apply: func(o *wire.Options) { o.AtMostOnce = true }}
}

// Preference is an order of regions or clusters. It outranks priority; within
// one region, priority and weight apply as usual.
type Preference struct {
	// Label is the policy label that Values are values of, such as "region".
	// If it is empty, Values are cluster names.
	Label string
	// Values is the order, best first, of at most 64.
	Values []string
	// Only leaves out the other clusters, which otherwise come last.
	Only bool
}

// Prefer makes a call try the clusters in the preferred order.
func Prefer(p Preference) grpc.CallOption {
	values := slices.Clone(p.Values)
	return wire.Option{Apply: func(o *wire.Options) {
		o.Label = p.Label
		o.Prefer = values
		o.Only = p.Only
	}}
}

// ReportTo has report filled in when the call returns, with or without an error.
func ReportTo(report *Report) grpc.CallOption { return reportOption{report: report} }

type reportOption struct {
	grpc.EmptyCallOption
	report *Report
}

// OutgoingContext returns ctx with [IdempotencyKey], [AtMostOnce] and [Prefer]
// options as gRPC metadata. In that form they also cross a real connection to
// an allocator server, which call options do not. They replace any of their
// kind that ctx has. Other options are ignored.
func OutgoingContext(ctx context.Context, opts ...grpc.CallOption) context.Context {
	headers, _ := metadata.FromOutgoingContext(ctx)
	options, err := wire.ReadOptions(headers.Get)
	if err == nil { // headers that cannot be read stay, for the call to refuse
		for _, name := range wire.OptionHeaders {
			delete(headers, name)
		}
	}
	for _, opt := range opts {
		if ours, ok := opt.(wire.Option); ok {
			ours.Apply(&options)
		}
	}
	return metadata.AppendToOutgoingContext(metadata.NewOutgoingContext(ctx, headers), options.Headers()...)
}
