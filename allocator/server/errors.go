package server

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/server/internal/uploads"
	"github.com/allocrouter/allocrouter/internal/serverapi"
	"github.com/allocrouter/allocrouter/internal/wire"
)

func httpStatusOf(code codes.Code, reason wire.Reason) int {
	switch {
	case code == codes.Aborted, reason == wire.Shared, reason == wire.Canceled:
		return http.StatusConflict
	case reason == wire.Ended:
		return http.StatusGone
	case reason == wire.NoRegion:
		return http.StatusUnprocessableEntity
	default:
		return serverapi.HTTPStatus(code)
	}
}

// asAgones gives the Router's errors the form that Agones' clients look for.
func (s *Server) asAgones(err error) error {
	switch {
	case wire.ReasonOf(status.Convert(err)) == wire.NoFleet: // its text starts with Agones' words, and goes on to name the fleet
		return wire.NoFleet.Status(status.Code(s.noCapacity), err.Error()).Err()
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
	message = strings.ToValidUTF8(message, "?")
	if reason == "" {
		return &refusedError{why, status.New(code, message)}
	}
	return &refusedError{why, reason.Status(code, message)}
}

func (s *Server) invalidRequestError(err error) error {
	return s.refuse(refusedInvalid, wire.InvalidRequest, codes.InvalidArgument, err.Error())
}

func (s *Server) untrustedError() error {
	proof := "client certificate"
	if s.config.access.Tokens != nil {
		proof = "bearer token or the client certificate"
	}
	return s.refuse(refusedUntrusted, "", codes.Unauthenticated, "the "+proof+" is missing, expired or no longer trusted")
}

func (s *Server) forbiddenError(err error) error {
	return s.refuse(refusedForbidden, "", codes.PermissionDenied, err.Error())
}

// overloadedError is not ResourceExhausted, which clients take for "no server".
func (s *Server) overloadedError(err error) error {
	return s.refuse(refusedOverloaded, wire.Overloaded, codes.Unavailable, "the server is overloaded: "+err.Error())
}

// uploadError is the answer to a request whose body or message could not be read.
func (s *Server) uploadError(err error) error {
	_, tooLarge := errors.AsType[*http.MaxBytesError](err)
	switch {
	case tooLarge:
		return s.invalidRequestError(errTooLarge)
	case errors.Is(err, uploads.ErrTooSlow), isTimeout(err):
		return s.refuse(refusedSlow, wire.Unavailable, codes.DeadlineExceeded, "the request's body did not arrive within "+bodyTimeout.String())
	case errors.Is(err, uploads.ErrTooMany), errors.Is(err, uploads.ErrTooManyBytes), errors.Is(err, errTooManyLargeBodies):
		return s.overloadedError(err)
	default:
		return s.invalidRequestError(fmt.Errorf("reading the request: %w", err))
	}
}

func isTimeout(err error) bool {
	netErr, ok := errors.AsType[net.Error](err)
	return ok && netErr.Timeout()
}
