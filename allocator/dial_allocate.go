package allocator

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"go.opentelemetry.io/otel/trace"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/internal/remote"
	"github.com/allocrouter/allocrouter/internal/outcome"
	"github.com/allocrouter/allocrouter/internal/serverapi"
	"github.com/allocrouter/allocrouter/internal/wire"
)

// answerTime is what a Client allows beyond the time of the server's own call, so that it hears how that ended.
const answerTime = 2 * time.Second

// Allocate is as [Router.Allocate].
//
// A call that did not reach the server, or that a server turned away as it stopped, is repeated
// for up to 5 s. So is one with a key whose connection broke, unless it is [AtMostOnce]. That
// repeat gets the first one's game server if it reaches the same replica, or one with the same store.
func (c *Client) Allocate(
	ctx context.Context, req *allocationpb.AllocationRequest, opts ...grpc.CallOption,
) (*allocationpb.AllocationResponse, error) {
	request := &request{began: time.Now()}
	ctx, span := c.config.tracers.Tracer("github.com/allocrouter/allocrouter/allocator").
		Start(ctx, allocationpb.ServiceName+"/Allocate", trace.WithSpanKind(trace.SpanKindClient))
	defer span.End()
	result := c.allocate(ctx, request, req, opts)
	request.deliver(&result)
	if result.err != nil {
		span.RecordError(result.err)
		return nil, result.err
	}
	return result.reply, nil
}

func (c *Client) allocate(ctx context.Context, request *request, req *allocationpb.AllocationRequest, opts []grpc.CallOption) result {
	outgoing, _ := metadata.FromOutgoingContext(ctx)
	if err := cmp.Or(request.readOptions(outgoing, opts), request.checkMessage(req)); err != nil {
		return result{err: invalidRequestError(err)}
	}
	options := &request.options
	options.AtMostOnce = options.AtMostOnce || c.config.atMostOnce
	if req.GetNamespace() == "" && c.namespace != "" {
		req = proto.CloneOf(req)
		req.Namespace = c.namespace
	}
	wire.DeleteOptions(outgoing)
	ctx, cancel := c.bound(metadata.NewOutgoingContext(ctx, outgoing), options.Wait)
	defer cancel()

	mayRepeatLost := options.Keyed && !options.AtMostOnce
	var lost []Attempt
	var repeats remote.Repeats
	for {
		end, failure := c.send(ctx, request, req)
		if failure == nil {
			return end
		}
		if failure.Lost() {
			lost = append(lost, attemptOf(failure))
		}
		mayRepeat := failure.IsSafeToRepeat() || failure.IsTransient() && mayRepeatLost
		if !mayRepeat || !c.server.Pause(ctx, &repeats) || len(lost) > 0 && !c.server.MayKnowKeys(ctx) {
			end.err = c.errorOf(ctx, failure, end.report.Attempts).afterLost(lost)
			end.report.Attempts = end.err.Attempts()
			return end
		}
	}
}

// bound gives a call the time that a Router would.
func (c *Client) bound(ctx context.Context, wait time.Duration) (context.Context, context.CancelFunc) {
	if _, has := ctx.Deadline(); has {
		return ctx, func() {}
	}
	return context.WithTimeout(ctx, c.config.totalTimeout+wait+answerTime)
}

// send makes one call to the server. With a failure, the result has only the server's report.
func (c *Client) send(ctx context.Context, request *request, req *allocationpb.AllocationRequest) (result, *remote.Failure) {
	options := request.options
	if options.Wait > 0 {
		// A repeat waits only for the rest, and Close ends the wait.
		options.Wait = max(options.Wait-time.Since(request.began).Truncate(time.Second), time.Millisecond)
		var cancel context.CancelFunc
		ctx, cancel = context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(c.server.Lifetime, cancel)()
	}
	hasOptions := len(options.Headers()) > 0
	options.WantsReport = true
	var header, trailer metadata.MD
	reply := new(allocationpb.AllocationResponse)
	failure := c.server.Call(metadata.AppendToOutgoingContext(ctx, options.Headers()...), allocationpb.AllocateMethod, req, reply,
		append(slices.Clip(request.grpcOptions), grpc.Header(&header), grpc.Trailer(&trailer))...)
	report := reportOf(metadata.Join(header, trailer))
	switch {
	case failure != nil:
		return result{report: report}, failure
	case outcome.OfReply(reply) == outcome.NoCapacity: // as Agones answers under some settings
		return result{report: report, err: &Error{reason: wire.NoCapacity}}, nil
	case report.Cluster == "" && hasOptions:
		c.warnOfAgones()
	}
	return result{reply: reply, report: report}, nil
}

func reportOf(headers metadata.MD) Report {
	sent := serverapi.ReadReport(headers.Get)
	report := Report{
		Cluster: sent.Cluster, Policy: sent.Policy, Endpoint: sent.Endpoint, Region: sent.Region,
		Choice: sent.Choice, Replayed: sent.Replayed, Unconfirmed: sent.Unconfirmed, Waited: sent.Waited,
	}
	for _, a := range sent.Attempts {
		report.Attempts = append(report.Attempts, Attempt{
			Cluster: a.Cluster, Policy: a.Policy, Endpoint: a.Endpoint, ID: a.ID, Outcome: a.Outcome, Duration: a.Duration, Err: remote.ErrorOf(a),
		})
	}
	for _, passed := range sent.PassedOver {
		report.PassedOver = append(report.PassedOver, PassedOver(passed))
	}
	return report
}

// attemptOf is the call to the server itself, when that is what failed.
func attemptOf(failure *remote.Failure) Attempt {
	return Attempt{
		Cluster: "the allocator server", Endpoint: failure.Address, Duration: failure.Duration, Err: failure.Error,
		Outcome: outcome.OfError(failure.Answer, failure.Sent),
	}
}

// errorOf returns the error that the server's Router had, or else the one that a Router would make of the failure.
func (c *Client) errorOf(ctx context.Context, failure *remote.Failure, attempts []Attempt) *Error {
	_, isOurs := kinds[failure.Reason]
	switch {
	case isOurs:
		e := &Error{reason: failure.Reason, attempts: attempts, place: wire.PlaceOf(failure.Answer), text: failure.Answer.Message()}
		if _, fix, found := strings.Cut(e.text, " (fix: "); found && len(attempts) == 0 {
			e.fix = strings.TrimSuffix(fix, ")")
		}
		if failure.Answer.Code() == codes.DeadlineExceeded { // the server's copy of the deadline may pass first
			e.ended = context.DeadlineExceeded
		}
		return e
	case c.server.Lifetime.Err() != nil && ctx.Err() == nil && (!failure.Sent || status.Code(failure.Err) == codes.Canceled):
		return &Error{reason: wire.Closed}
	}
	e := summarizeFailure(Report{Attempts: []Attempt{attemptOf(failure)}}, ended(ctx))
	e.text = kinds[e.reason].sentinel.Error() + ": " + failure.Error.Error()
	return e
}

// afterLost returns the error of a repeat, given the earlier calls whose answers were lost. If e
// says only that the repeat was turned away, those may have taken a server, and the outcome is unknown.
func (e *Error) afterLost(lost []Attempt) *Error {
	turnedAway := e.reason == wire.Unavailable || e.reason == wire.Overloaded || e.reason == wire.Closed && e.text != ""
	if len(lost) == 0 || !turnedAway {
		return e
	}
	text := ErrOutcomeUnknown.Error() + ": " + lost[0].Err.Error() + "; and on its repeat, " + e.Error()
	return &Error{reason: wire.OutcomeUnknown, ended: e.ended, attempts: append(lost, e.attempts...), text: text}
}
