package transport

import (
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"github.com/allocrouter/allocrouter/internal/bearer"
)

const fixToken = "give a token or a certificate that the server trusts, and that has not expired"

// tokenCredentials adds a bearer token to every call and stream of a connection.
type tokenCredentials string

func (t tokenCredentials) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	return map[string]string{bearer.Header: bearer.Value(string(t))}, nil
}

// RequireTransportSecurity has gRPC refuse a channel without TLS.
func (tokenCredentials) RequireTransportSecurity() bool { return true }

// checkToken returns the server's refusal of our token, if there is one. The handshake
// says nothing of it, and a probe takes any answer for a sign of life.
func (c *conn) checkToken(ctx context.Context) *Error {
	if c.socket.target.Token == "" {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	_, err := grpc_health_v1.NewHealthClient(c.channel).Check(ctx, &grpc_health_v1.HealthCheckRequest{})
	if code := status.Code(err); code == codes.Unauthenticated || code == codes.PermissionDenied {
		return &Error{Stage: StageCall, Address: c.socket.target.Address, Err: err, Fix: sentFix(err)}
	}
	return nil
}
