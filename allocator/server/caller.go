package server

import (
	"context"
	"crypto/tls"
	"net/http"

	"google.golang.org/grpc/metadata"

	"github.com/allocrouter/allocrouter/internal/wire"
)

// caller is who sent a request, and the headers that came with it.
type caller struct {
	client string
	header headers
}

func headerBytes(all map[string][]string) int {
	size := 0
	for name, values := range all {
		for _, value := range values {
			size += len(name) + len(value)
		}
	}
	return size
}

// headers are those of a request over either protocol. It is a propagation.TextMapCarrier to extract from.
type headers struct {
	all    map[string][]string
	isHTTP bool
}

func restHeaders(h http.Header) headers { return headers{all: h, isHTTP: true} }

func grpcHeaders(ctx context.Context) headers {
	incoming, _ := metadata.FromIncomingContext(ctx)
	return headers{all: incoming}
}

func (h headers) options() (wire.Options, error) {
	if h.isHTTP {
		return wire.ReadHTTP(h.all)
	}
	return wire.ReadMetadata(h.all)
}

func (h headers) Values(name string) []string {
	if h.isHTTP {
		return http.Header(h.all).Values(name)
	}
	return metadata.MD(h.all).Get(name)
}

func (h headers) Get(name string) string {
	if values := h.Values(name); len(values) > 0 {
		return values[0]
	}
	return ""
}

func (headers) Set(_, _ string) {}
func (headers) Keys() []string  { return nil }

// authenticate names the client of a request, and returns what to call once it has its answer.
// state is the TLS of an embedded Server's request, if it has any. An error may come with a name, for the log.
func (s *Server) authenticate(ctx context.Context, state *tls.ConnectionState, header headers) (client string, done func(), err error) {
	token, hasToken, err := s.tokenOf(header)
	if err != nil {
		return "", nil, err
	}
	client, done, trusted := s.certifiedClient(ctx, state)
	switch {
	case hasToken && (trusted || connectionOf(ctx) == nil):
		client, err = s.admitBearer(ctx, token)
	case !trusted, client == "" && s.config.access.Tokens != nil:
		err = s.untrustedError()
	}
	if err != nil {
		done()
	}
	return client, done, err
}

// certifiedClient names the client by its certificate. The name is empty if it need not have one.
func (s *Server) certifiedClient(ctx context.Context, state *tls.ConnectionState) (client string, done func(), trusted bool) {
	conn := connectionOf(ctx)
	if conn == nil {
		client, err := s.config.access.Identify(state)
		return client, func() {}, err == nil
	}
	client, trusted = conn.BeginCall()
	if !trusted {
		return "", func() {}, false
	}
	return client, conn.EndCall, true
}

// isRelayed reports whether a request says that it comes from another Router.
func isRelayed(ctx context.Context) bool {
	return len(metadata.ValueFromIncomingContext(ctx, wire.ViaHeader)) > 0
}
