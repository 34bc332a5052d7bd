package direct

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/allocrouter/allocrouter/allocator/direct/internal/apiserver"
	"github.com/allocrouter/allocrouter/internal/wire"
)

var (
	errNoServer   = status.Error(codes.ResourceExhausted, wire.NoServerMessage)
	errContention = status.Error(codes.Aborted, wire.ContentionMessage)
	errClosed     = wire.Unavailable.Status(codes.Unavailable, "the in-process allocator is closed").Err()
)

func unwatchedError(namespace string) error {
	return status.Errorf(codes.PermissionDenied,
		"the in-process allocator does not watch the namespace %.64q; add it to its namespaces (--local-namespaces)", namespace)
}

// writeError is the error of a call whose write failed.
func writeError(namespace string, err error) error {
	switch {
	case errors.Is(err, errInDoubt):
		return wire.OutcomeUnknown.Status(codes.Unknown, err.Error()).Err()
	case errors.Is(err, errNoTurn):
		return errContention
	case isRefusedWrite(err):
		return status.Errorf(wire.InvalidCode, "the game server cannot be stored with this request's changes: %v", err)
	default:
		return nothingTakenError(namespace, err)
	}
}

// isRefusedWrite reports whether the API server turned down what was written, and might take it for another server.
func isRefusedWrite(err error) bool {
	code := apiserver.Code(err)
	refused := code == http.StatusUnprocessableEntity || code == http.StatusRequestEntityTooLarge || code == http.StatusBadRequest
	return refused && !errors.Is(err, errInDoubt)
}

// nothingTakenError says what to do about a failure that allocated nothing. The namespace "" is all.
func nothingTakenError(namespace string, err error) error {
	switch apiserver.Code(err) {
	case http.StatusUnauthorized:
		return status.Errorf(codes.Unauthenticated, "the Kubernetes API server does not accept our credentials; renew them: %v", err)
	case http.StatusForbidden:
		where := fmt.Sprintf("in namespace %q", namespace)
		if namespace == "" {
			where = "with a ClusterRole, or name the namespaces to watch"
		}
		return status.Errorf(codes.PermissionDenied, "grant get, list, watch and patch on gameservers.agones.dev %s: %v", where, err)
	case http.StatusNotFound:
		return status.Error(codes.Unimplemented, "the cluster does not serve gameservers.agones.dev; install Agones")
	case http.StatusTooManyRequests:
		return status.Errorf(codes.Aborted, "%s: %v", wire.ContentionMessage, err)
	}
	if errors.Is(err, context.DeadlineExceeded) {
		err = errors.New("the Kubernetes API server did not answer in time")
	}
	return wire.Unavailable.Status(codes.Unavailable, "the in-process allocator is unavailable: "+err.Error()).Err()
}
