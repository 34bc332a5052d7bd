package wire

import (
	"context"

	"google.golang.org/grpc"
)

// RecordTo is how the server gets the record of a call from its Router. R is
// allocator.Record, which this package cannot import. The Router keeps the
// client and the key that the server has put in it, and fills in the rest.
type RecordTo[R any] struct {
	grpc.EmptyCallOption
	Record *R
}

// WithRecord is RecordTo for a release, which takes no call options. It would not do for Allocate:
// a context also reaches a Router that is the local allocator, and a ticket that outlasts the call.
func WithRecord[R any](ctx context.Context, record *R) context.Context {
	return context.WithValue(ctx, RecordTo[R]{}, record)
}

// RecordOf returns what WithRecord was given, or nil.
func RecordOf[R any](ctx context.Context) *R {
	record, _ := ctx.Value(RecordTo[R]{}).(*R)
	return record
}
