package server

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/internal/serverapi"
	"github.com/allocrouter/allocrouter/internal/wire"
)

// keysPath is followed by a key, which may have slashes of its own.
const keysPath = "/allocations/"

func isKeyRoute(r *http.Request) bool {
	return strings.HasPrefix(r.URL.Path, keysPath) && (r.Method == http.MethodGet || r.Method == http.MethodDelete)
}

// answerKey answers GET and DELETE of a key.
func (s *Server) answerKey(w http.ResponseWriter, r *http.Request, client string) ([]byte, error) {
	namespace, err := namespaceOf(r.URL)
	if err != nil {
		return nil, s.invalidRequestError(err)
	}
	ctx, cancel, err := withTimeout(r.Context(), r.Header)
	if err != nil {
		return nil, s.invalidRequestError(err)
	}
	defer cancel()
	// There is no body to read, and the deadline would cancel a call that outlasts it.
	_ = http.NewResponseController(w).SetReadDeadline(time.Time{})
	w.Header().Set("Cache-Control", "no-store") // the answer depends on the client, which a cache does not see

	from := caller{client: client, header: restHeaders(r.Header)}
	req := &allocationpb.KeyRequest{Namespace: namespace, BinaryKey: []byte(strings.TrimPrefix(r.URL.Path, keysPath))}
	if r.Method == http.MethodGet {
		return s.getKey(ctx, w, from, req)
	}
	reply, err := s.release(ctx, from, req)
	if err != nil {
		return nil, err
	}
	return marshalReply(reply)
}

// getKey answers in the form of an allocation, so that a client reads both alike.
func (s *Server) getKey(ctx context.Context, w http.ResponseWriter, from caller, req *allocationpb.KeyRequest) ([]byte, error) {
	found, err := s.find(ctx, from, req)
	if err != nil {
		locateTicket(w, err, req.GetNamespace(), string(req.GetBinaryKey()))
		return nil, err
	}
	setHeaders(w, wire.Served{Cluster: found.GetCluster(), Unconfirmed: found.GetUnconfirmed()}.Headers())
	w.Header().Set(serverapi.TargetNamespaceHeader, found.GetTargetNamespace())
	return marshalReply(found.GetServer())
}

// namespaceOf refuses any other parameter, since a misspelt one would release a server of the default namespace.
func namespaceOf(address *url.URL) (string, error) {
	query, err := url.ParseQuery(address.RawQuery)
	if err != nil {
		return "", fmt.Errorf("the query: %w", err)
	}
	for name, values := range query {
		if name != "namespace" {
			return "", fmt.Errorf("the query has %.40q, and may have only namespace; write a ? in a key as %%3F", name)
		}
		if len(values) > 1 {
			return "", errors.New("the query has namespace twice")
		}
	}
	return query.Get("namespace"), nil
}
