package allocator

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"go.opentelemetry.io/otel/trace"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/internal/order"
	"github.com/allocrouter/allocrouter/internal/wire"
)

const (
	// maxRequestBytes leaves room, within an allocator's 4 MiB, for writing
	// the selectors and the metadata in both of their forms.
	maxRequestBytes = 1536 << 10
	// maxHops ends a loop among replicas, which do not know each other's ids.
	maxHops = 3
)

// call is the state of one Allocate.
type call struct {
	router  *Router
	began   time.Time
	span    trace.Span
	req     *allocationpb.AllocationRequest
	options wire.Options
	query   order.Query
	seed    uint64
	key     key
	// labelled is whether this router stamps the attempts and looks for their servers.
	labelled bool
	// relayed is set when another router sent the request. That one does both.
	relayed bool

	limit    time.Time // the router's bound on the whole call
	deadline time.Time // the caller's, or else the limit
	flight   *flight   // set if the call runs for all who share its key

	grpcOptions []grpc.CallOption
	reportTo    *Report
	headerTo    *metadata.MD

	attempts     []Attempt
	firstAttempt [1]Attempt // backs attempts in the usual case
	firstChoice  *route
	choice       int    // of the latest attempt
	selectorHash uint64 // 0 until it is needed
}

// read takes in the request and its options. It returns the context to call
// clusters with, or why the request is refused.
func (c *call) read(ctx context.Context, req *allocationpb.AllocationRequest, opts []grpc.CallOption) (context.Context, *failure) {
	config := &c.router.config
	outgoing, _ := metadata.FromOutgoingContext(ctx)
	err := c.readOptions(outgoing, opts)
	via := outgoing.Get(wire.ViaHeader) // from a Router that has this one as its local allocator
	if len(via) == 0 {
		via = metadata.ValueFromIncomingContext(ctx, wire.ViaHeader)
	}
	switch size := proto.Size(req); {
	case err != nil:
		return ctx, &failure{reason: wire.InvalidRequest, detail: err.Error()}
	case req == nil:
		return ctx, &failure{reason: wire.InvalidRequest, detail: "the request is nil"}
	case size > maxRequestBytes:
		return ctx, &failure{reason: wire.InvalidRequest, detail: fmt.Sprintf("it has %d bytes, and the limit is %d", size, maxRequestBytes)}
	case len(c.options.Prefer) > wire.MaxPreferences:
		return ctx, &failure{reason: wire.InvalidRequest, detail: fmt.Sprintf("it has %d preferences, and the limit is %d", len(c.options.Prefer), wire.MaxPreferences)}
	}
	c.options.LocalOnly = c.options.LocalOnly && c.router.snapshot.Load().local != nil
	if !c.options.LocalOnly && slices.Contains(via, c.router.id) || len(via) > maxHops {
		return ctx, &failure{reason: wire.NoCapacity, detail: "the policies of these routers lead in a loop"}
	}

	c.req, c.seed, c.attempts = req, rand.Uint64(), c.firstAttempt[:0]
	c.relayed = len(via) > 0
	c.labelled = !config.unlabelled && !c.relayed
	c.options.AtMostOnce = c.options.AtMostOnce || config.atMostOnce || c.relayed
	c.limit = c.began.Add(config.totalTimeout)
	c.deadline, _ = ctx.Deadline()
	c.deadline = cmp.Or(c.deadline, c.limit)
	c.query = order.Query{
		Namespace: cmp.Or(req.GetNamespace(), config.namespace),
		Selector:  req.GetMultiClusterSetting().GetPolicySelector().GetMatchLabels(),
		Label:     c.options.Label, Prefer: c.options.Prefer, Only: c.options.Only,
	}
	return metadata.NewOutgoingContext(ctx, c.forwardedMetadata(outgoing, via)), nil
}

func (c *call) readOptions(outgoing metadata.MD, opts []grpc.CallOption) (err error) {
	if len(outgoing) > 0 {
		c.options, err = wire.ReadOptions(outgoing.Get)
	}
	for _, opt := range opts {
		switch opt := opt.(type) {
		case wire.Option:
			opt.Apply(&c.options)
		case reportOption:
			c.reportTo = opt.report
		case grpc.MaxSendMsgSizeCallOption, grpc.MaxRecvMsgSizeCallOption: // a reply refused for its size is a server lost
		case grpc.HeaderCallOption:
			c.headerTo, c.grpcOptions = opt.HeaderAddr, append(c.grpcOptions, opt)
		default:
			c.grpcOptions = append(c.grpcOptions, opt)
		}
	}
	return err
}

func (c *call) forwardedMetadata(outgoing metadata.MD, via []string) metadata.MD {
	if len(outgoing)+len(via) == 0 {
		return c.router.via
	}
	for _, name := range wire.OptionHeaders {
		delete(outgoing, name)
	}
	delete(outgoing, wire.ViaHeader)
	return metadata.Join(outgoing, metadata.MD{wire.ViaHeader: append(via, c.router.id)})
}

// detachedOptions are the caller's gRPC options that are safe once it has
// returned, because they write to nothing of its own.
func (c *call) detachedOptions() []grpc.CallOption {
	return slices.DeleteFunc(slices.Clone(c.grpcOptions), func(opt grpc.CallOption) bool {
		switch opt.(type) {
		case grpc.HeaderCallOption, grpc.TrailerCallOption, grpc.PeerCallOption, grpc.OnFinishCallOption:
			return true
		}
		return false
	})
}

// deliver hands the report to a caller who asked for it.
func (c *call) deliver(result *result) {
	if c.reportTo != nil {
		*c.reportTo = result.report
	}
	if c.headerTo != nil && result.reply != nil {
		*c.headerTo = c.headerTo.Copy()
		delete(*c.headerTo, wire.ChoiceHeader)
		for pair := range slices.Chunk(wire.ReplyHeaders(result.report.Cluster, result.report.Choice), 2) {
			c.headerTo.Set(pair[0], pair[1])
		}
	}
}
