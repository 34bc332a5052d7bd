package allocator

import (
	"context"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/allocrouter/allocrouter/internal/wire"
)

// IdempotencyKey makes calls with the same key, in one namespace, get the same
// game server. Use the match's id. Any string is a key but the empty one, which is
// [ErrInvalidRequest]. Once the match is known to be over, the error is [ErrEnded].
//
// The Router remembers a key for [WithKeyLifetime], and refuses it for a different
// request with [ErrInvalidRequest]. [WithStore] makes that hold across routers.
// Without one, another process finds the key's server by a label. That is best
// effort: two that ask at the same moment, or that reach different clusters, get
// a server each.
func IdempotencyKey(key string) grpc.CallOption {
	return wire.Option{Apply: func(o *wire.Options) {
		o.Key = key
		o.Keyed = true
	}}
}

// AtMostOnce makes a call fail with [ErrOutcomeUnknown] when a reply is lost
// and cannot be recovered, rather than go on and risk taking a second server.
// A repeat of its key fails likewise, until that attempt's search has ended.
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

// Latency is the players' pings, and the limits on ping that a match accepts. See [WithinLatency].
type Latency struct {
	// Label is the policy label whose values name the regions, such as "region".
	// If it is empty, the regions are cluster names.
	Label string
	// Pings has one map of region to ping for each player. A region is out of reach
	// if a player's ping to it is missing or negative. A player with an empty map is ignored.
	Pings []map[string]time.Duration
	// Steps are the limits, from 1 to 8 of them, each above the one before.
	Steps []LatencyStep
}

// LatencyStep allows the regions where every player's ping is within Limit.
type LatencyStep struct {
	Limit time.Duration
	// For is how long the call keeps to this step before it takes the next. The last holds to the end.
	For time.Duration
}

// WithinLatency limits a call to the regions that are close enough to all its
// players. The regions of one step tie, so priority and weight decide among them.
//
// A call starts at the first step that has a cluster, and the error is
// [ErrNoRegion] if none has. It widens its limit only as it waits, whether its
// clusters are full or down. So give it a [WaitForCapacity] that is longer than
// its steps, or steps whose For is 0, which fail over at once.
//
// It cannot be combined with [Prefer].
func WithinLatency(l Latency) grpc.CallOption {
	latency := &wire.Latency{Label: l.Label, Worst: wire.WorstPings(l.Pings)}
	for _, step := range l.Steps {
		latency.Steps = append(latency.Steps, wire.LatencyStep(step))
	}
	return wire.Option{Apply: func(o *wire.Options) { o.Latency = latency }}
}

// InCluster sends a call to that cluster only, whatever else it prefers. The
// error is [ErrNoPolicy] if the cluster is unknown or drained.
//
// Use it with a match's [Report.Cluster] for a backfill, which adds players to the
// match's server. A request whose selectors are all for Allocated servers reaches
// the cluster even if it has weight 0 or a max-share. Agones cannot select a server
// by name, so label the server with the match's id when you allocate it. Do not
// reuse the match's [IdempotencyKey], since a backfill is a different request.
func InCluster(name string) grpc.CallOption {
	return wire.Option{Apply: func(o *wire.Options) {
		o.Cluster = name
		o.Pinned = true
	}}
}

// WaitForCapacity has a call wait its turn for up to d while its clusters are
// full or down. Of this Router's calls with the same selectors, the oldest gets
// the next server, and none passes it. With [WithStore], that holds roughly across
// routers. A d of 0 does not wait, and more than an hour is [ErrInvalidRequest]. The
// wait is not bound by [WithTimeouts], so give the context a little more time than d.
//
// It ends after d or when the context ends: with [ErrOutcomeUnknown] if a reply was
// lost, [ErrUnavailable] if all its clusters are down or refuse it, and otherwise
// [ErrNoCapacity]. Past [WithMaxWaiters] the error is [ErrUnavailable], and at Close it is [ErrClosed].
func WaitForCapacity(d time.Duration) grpc.CallOption {
	return wire.Option{Apply: func(o *wire.Options) { o.Wait = d }}
}

// ReportTo has report filled in when the call returns, with or without an error.
func ReportTo(report *Report) grpc.CallOption { return reportOption{report: report} }

type reportOption struct {
	grpc.EmptyCallOption
	report *Report
}

// OutgoingContext returns ctx with this package's call options, but for [ReportTo],
// as gRPC metadata. In that form they also cross a real connection to
// an allocator server, which call options do not. They replace any of their
// kind that ctx has. Other options are ignored. A [Client] needs none of this.
func OutgoingContext(ctx context.Context, opts ...grpc.CallOption) context.Context {
	headers, _ := metadata.FromOutgoingContext(ctx)
	options, err := wire.ReadMetadata(headers)
	if err == nil { // headers that cannot be read stay, for the call to refuse
		wire.DeleteOptions(headers)
	}
	for _, opt := range opts {
		if ours, ok := opt.(wire.Option); ok {
			ours.Apply(&options)
		}
	}
	return metadata.AppendToOutgoingContext(metadata.NewOutgoingContext(ctx, headers), options.Headers()...)
}
