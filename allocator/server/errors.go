package server

import (
	"errors"
	"net"
	"net/http"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/internal/wire"
)

// codeOf has the HTTP statuses that Agones turns into a gRPC error code.
var codeOf = map[int]codes.Code{
	http.StatusBadRequest:          codes.InvalidArgument,
	http.StatusUnauthorized:        codes.Unauthenticated,
	http.StatusForbidden:           codes.PermissionDenied,
	http.StatusNotFound:            codes.NotFound,
	http.StatusConflict:            codes.AlreadyExists,
	http.StatusTooManyRequests:     codes.ResourceExhausted,
	499:                            codes.Canceled,
	http.StatusInternalServerError: codes.Internal,
	http.StatusNotImplemented:      codes.Unimplemented,
	http.StatusServiceUnavailable:  codes.Unavailable,
	http.StatusGatewayTimeout:      codes.DeadlineExceeded,
}

func httpStatusOf(code codes.Code) int {
	if code == codes.Aborted {
		return http.StatusConflict
	}
	for httpStatus, its := range codeOf {
		if its == code {
			return httpStatus
		}
	}
	return http.StatusInternalServerError
}

// asAgones gives the Router's errors the form that Agones' clients look for.
func (s *Server) asAgones(err error) error {
	switch {
	case errors.Is(err, allocator.ErrNoCapacity):
		return s.noCapacity
	case errors.Is(err, allocator.ErrNoPolicy):
		return wire.NoPolicy.Status(codes.Unknown, status.Convert(err).Message()).Err()
	default:
		return err
	}
}

// refuse counts a request that never reaches the Router, and returns its error.
func (s *Server) refuse(why refusal, reason wire.Reason, code codes.Code, message string) error {
	s.metrics.countRefusal(why)
	if message = strings.ToValidUTF8(message, "?"); reason == "" {
		return status.Error(code, message)
	}
	return reason.Status(code, message).Err()
}

func (s *Server) invalid(err error) error {
	return s.refuse(invalid, wire.InvalidRequest, codes.InvalidArgument, err.Error())
}

// overloaded is not ResourceExhausted, which clients take for "no server".
func (s *Server) overloaded(err error) error {
	return s.refuse(overloaded, wire.Overloaded, codes.Unavailable, "the server is overloaded: "+err.Error())
}

func (s *Server) tooSlow() error {
	return s.refuse(slow, wire.Unavailable, codes.DeadlineExceeded, "the request's body did not arrive within "+bodyTimeout.String())
}

func isTimeout(err error) bool {
	netErr, ok := errors.AsType[net.Error](err)
	return ok && netErr.Timeout()
}
