package wire

import "google.golang.org/grpc"

// RecordTo is how the server gets the record of a call from its Router. R is
// allocator.Record, which this package cannot import. The Router keeps the
// client and the key that the server has put in it, and fills in the rest.
type RecordTo[R any] struct {
	grpc.EmptyCallOption
	Record *R
}
