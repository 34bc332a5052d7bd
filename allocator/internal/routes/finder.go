package routes

import (
	"context"
	"slices"
	"time"

	"google.golang.org/grpc"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/internal/labels"
	"github.com/allocrouter/allocrouter/internal/outcome"
)

// MaxConnectTimeout is the longest that a request waits for a connection to one endpoint.
const MaxConnectTimeout = time.Second

// Finder sends lookups to one namespace of one cluster, through whichever policy
// leads there at the time. It is not safe for concurrent use.
type Finder struct {
	// EvenIfDown has it ask endpoints that are known not to connect, for a caller with no other way.
	EvenIfDown bool

	follower  *Follower
	route     *Route
	namespace string
	options   []grpc.CallOption
	// failed is the last endpoint that gave no answer. It may hang, so it is asked last.
	failed *Endpoint
}

// Finder returns a Finder for the cluster of route. failed may be nil.
func (f *Follower) Finder(route *Route, namespace string, failed *Endpoint, options []grpc.CallOption) *Finder {
	return &Finder{follower: f, route: route, namespace: namespace, options: options, failed: failed}
}

// Find asks the cluster's endpoints that are up, until one answers, and sets
// labels on the server if it is there. A miss is outcome.NoCapacity.
func (f *Finder) Find(
	ctx context.Context, selectors []*allocationpb.GameServerSelector, set map[string]string,
) (*allocationpb.AllocationResponse, outcome.Outcome) {
	f.route = f.follower.Snapshot().successor(f.route)
	call := Call{Request: labels.Lookup(f.namespace, selectors, set), Options: f.options, ConnectTimeout: MaxConnectTimeout}
	endpoints := f.route.Endpoints
	first := slices.Index(endpoints, f.failed) + 1
	result := outcome.NotSent
	for _, endpoint := range slices.Concat(endpoints[first:], endpoints[:first]) {
		skipped := endpoint.Health.Down() && !f.EvenIfDown
		if skipped || ctx.Err() != nil {
			continue
		}
		answer := endpoint.Backend.Allocate(ctx, call)
		switch answer.Outcome {
		case outcome.Allocated:
			answer.Reply.Source = endpoint.Source
			return answer.Reply, answer.Outcome
		case outcome.NoCapacity:
			return nil, answer.Outcome
		case outcome.NotSent:
		default:
			result = answer.Outcome
		}
		f.failed = endpoint
	}
	return nil, result
}
