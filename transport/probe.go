package transport

import (
	"context"
	"errors"
	"net/http"
	"regexp"
	"strconv"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"
)

const (
	servicePath  = "/allocation.AllocationService/"
	allocatePath = servicePath + "Allocate"
)

// A probe is a call that allocates nothing, and returns nil if a gRPC server answers it.
type probe func(*conn, context.Context) (sent bool, err error)

// probes are tried in order for as long as the answer is in plain HTTP, because a
// proxy may forward everything, only the allocation service, or only its one method.
var probes = []probe{(*conn).callHealthService, (*conn).callMissingMethod, (*conn).callWithUnreadableRequest}

// checkHealth returns nil if a gRPC server answers and is not shutting down. It
// starts at the probe that last got through.
func (c *conn) checkHealth(ctx context.Context) (sent bool, err error) {
	for i := int(c.firstProbe.Load()); i < len(probes); i++ {
		sent, err = probes[i](c, ctx)
		if err == nil {
			c.firstProbe.Store(int32(i))
		}
		if _, isHTTP := asHTTPReply(err); !isHTTP {
			break
		}
	}
	if errors.Is(context.Cause(ctx), context.DeadlineExceeded) && status.Code(err) == codes.Canceled {
		err = status.FromContextError(context.DeadlineExceeded).Err() // see withRunningTimeout
	}
	return sent, err
}

func (c *conn) callHealthService(ctx context.Context) (sent bool, err error) {
	var reply grpc_health_v1.HealthCheckResponse
	sent, err = c.callProbe(ctx, grpc_health_v1.Health_Check_FullMethodName, &grpc_health_v1.HealthCheckRequest{}, &reply)
	if reply.GetStatus() == grpc_health_v1.HealthCheckResponse_NOT_SERVING {
		return sent, errDraining
	}
	return sent, err
}

func (c *conn) callMissingMethod(ctx context.Context) (sent bool, err error) {
	return c.callProbe(ctx, servicePath+"AllocrouterProbe", &emptypb.Empty{}, &emptypb.Empty{})
}

// callWithUnreadableRequest sends Allocate bytes that are not protobuf, which gRPC
// refuses before the allocator sees them. An empty request would take a server.
func (c *conn) callWithUnreadableRequest(ctx context.Context) (sent bool, err error) {
	unreadable := &emptypb.Empty{}
	unreadable.ProtoReflect().SetUnknown([]byte{0xff}) // a tag that is cut off
	sent, err = c.callProbe(ctx, allocatePath, unreadable, &emptypb.Empty{})
	code := status.Code(err)
	refusedAsUnreadable := code == codes.Internal || code == codes.InvalidArgument
	if refusedAsUnreadable && isGRPCAnswer(sent, err) {
		return true, nil
	}
	return sent, err
}

// callProbe takes a refusal for an answer: old allocators have no health service.
func (c *conn) callProbe(ctx context.Context, method string, req, reply proto.Message) (sent bool, err error) {
	sent, err = c.invoke(ctx, method, req, reply, nil)
	switch status.Code(err) {
	case codes.Unimplemented, codes.NotFound, codes.PermissionDenied, codes.Unauthenticated, codes.ResourceExhausted:
		if isGRPCAnswer(sent, err) {
			return true, nil
		}
	}
	return sent, err
}

func isGRPCAnswer(sent bool, err error) bool {
	_, isHTTP := asHTTPReply(err)
	return sent && !isHTTP
}

// httpReply is an answer in plain HTTP to a gRPC call.
type httpReply struct {
	code        int
	contentType string
}

// gRPC reports such an answer only as text.
var httpReplyText = regexp.MustCompile(
	`^unexpected HTTP status code received from server: (\d+) \(.*?\)(?:; transport: received unexpected content-type "(.*?)")?`)

func asHTTPReply(err error) (httpReply, bool) {
	match := httpReplyText.FindStringSubmatch(status.Convert(err).Message())
	if match == nil {
		return httpReply{}, false
	}
	code, _ := strconv.Atoi(match[1]) // gRPC printed it from an int
	return httpReply{code: code, contentType: match[2]}, true
}

// deniesAccess reports whether the call lacked credentials or permission.
func (r httpReply) deniesAccess() bool {
	return r.code == http.StatusUnauthorized || r.code == http.StatusForbidden
}

// isServerError reports whether the port, or what is behind it, is broken. A 501
// says only that it does not know the request.
func (r httpReply) isServerError() bool {
	return r.code >= http.StatusInternalServerError && r.code != http.StatusNotImplemented
}

// lostItsBackend reports whether err is a proxy's word that the allocator is out of
// its reach. Dropping the connection leads to a dial, whose probes settle that.
func lostItsBackend(err error) bool {
	reply, _ := asHTTPReply(err)
	return reply.isServerError()
}
