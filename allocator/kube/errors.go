package kube

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/allocrouter/allocrouter/internal/wire"
)

// maxMessageSize keeps a proxy's error page out of logs and gRPC trailers.
const maxMessageSize = 2048

// notSentError is the only source of Unavailable, which tells a Router that nothing was allocated.
func notSentError(cause error) error {
	return status.Errorf(codes.Unavailable, "the request did not reach Agones through the Kubernetes API: %v", cause)
}

func unknownOutcomeError(code codes.Code, format string, args ...any) error {
	return wire.OutcomeUnknown.Status(code, fmt.Sprintf(format, args...)).Err()
}

// responseError reads an answer that is not a success. Whatever does not prove
// that nothing was allocated is unknown.
func responseError(r *response, namespace string) error {
	message := r.message()
	switch r.code {
	case http.StatusUnprocessableEntity, http.StatusRequestEntityTooLarge:
		return status.Error(wire.InvalidCode, message)
	case http.StatusUnauthorized:
		return status.Errorf(codes.Unauthenticated, "the Kubernetes API server does not accept our credentials; renew them: %s", message)
	case http.StatusForbidden:
		return status.Errorf(codes.PermissionDenied, "grant create on %s.%s in namespace %q: %s", resource, group, namespace, message)
	case http.StatusNotFound:
		return status.Errorf(codes.Unimplemented, "the cluster does not serve %s; install Agones, or wait for it to start", apiVersion)
	case http.StatusTooManyRequests: // the API server's flow control; Agones never says this
		return status.Errorf(codes.Aborted, "%s: the Kubernetes API server says: %s", wire.ContentionMessage, message)
	}
	if r.isAPIServiceUnavailable() {
		return notSentError(fmt.Errorf("the APIService %s is not available; see to the pods of agones-extensions", apiService))
	}
	if message == wire.NoPolicyMessage {
		return status.Error(codes.Unknown, message)
	}
	return unknownOutcomeError(codes.Unknown, "the Kubernetes API server answered %d: %s", r.code, message)
}

// isAPIServiceUnavailable recognizes the 503 that the API server gives in place
// of forwarding a request. It has another for a forward that broke off, and a
// proxy before it may have its own.
func (r *response) isAPIServiceUnavailable() bool {
	fromAPIServer := r.header.Get("Audit-Id") != ""
	return fromAPIServer && r.code == http.StatusServiceUnavailable && string(r.body) == "service unavailable\n"
}

// message returns that of a Kubernetes Status, or else the body as text.
func (r *response) message() string {
	var failure struct{ Message string }
	err := json.Unmarshal(r.body, &failure)
	if err != nil || failure.Message == "" {
		failure.Message = strings.TrimSpace(string(r.body))
	}
	return strings.ToValidUTF8(failure.Message[:min(len(failure.Message), maxMessageSize)], "")
}
