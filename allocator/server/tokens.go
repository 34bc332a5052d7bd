package server

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"

	"google.golang.org/grpc/codes"

	"github.com/allocrouter/allocrouter/internal/bearer"
	"github.com/allocrouter/allocrouter/internal/serverapi"
	"github.com/allocrouter/allocrouter/internal/wire"
)

// ErrCannotVerify is for a [TokenVerifier] that cannot tell yet whether a token is good. The caller is told to try again.
var ErrCannotVerify = errors.New("the token cannot be checked now")

// TokenVerifier checks bearer tokens. Package oidc has one for OpenID Connect.
type TokenVerifier interface {
	// Verify returns the URL of a good token's issuer, and its subject. It is called for each
	// request, perhaps twice, so it should remember its work. Its error goes to the caller
	// and the log, and must not quote the token.
	//
	// ctx bounds only the wait for an issuer, and may have ended already. Verify must then
	// answer from what it knows, or else return [ErrCannotVerify] at once.
	Verify(ctx context.Context, token string) (issuer, subject string, err error)
}

// WithTokens accepts bearer tokens beside client certificates, and refuses a request that has
// neither. A token names the client even if there is a certificate, which may be a proxy's.
//
// Such a client is written ISSUER#SUBJECT, and may do nothing until [WithGrant] names it.
// The credentials of [WithTLS] need OptionalCertificate or AnyClient.
func WithTokens(verifier TokenVerifier) Option {
	return option(func(c *config) { c.access.Tokens = verifier })
}

// WithKeyScope has clients, written as for [WithGrant], share their idempotency keys: each finds
// and releases what the others allocated, in the namespaces that it is granted.
//
// Any other client is a scope of its own, under its own name. So to move a client from a certificate
// to a token without losing its keys, name the scope after the certificate's client.
func WithKeyScope(scope string, clients ...string) Option {
	return option(func(c *config) { c.invalid = errors.Join(c.invalid, c.access.AddToKeyScope(scope, clients)) })
}

// ScopedKey returns a key of a scope, or of a client that is in none, as the Server's Router
// knows it. With it, the program that embeds a Server reaches its clients' matches:
//
//	router.Find(ctx, "arena", server.ScopedKey("matches", "match-42"))
func ScopedKey(scope, key string) string { return serverapi.ClientKey(scope, key) }

// tokenOf returns the bearer token of a request, if the server takes tokens.
func (s *Server) tokenOf(header headers) (token string, found bool, err error) {
	if s.config.access.Tokens == nil {
		return "", false, nil
	}
	for _, value := range header.Values(bearer.Header) {
		next, isBearer := bearer.Cut(value)
		switch {
		case isBearer && found && next != token:
			return "", false, s.badTokenError(errors.New("the request has two"))
		case isBearer:
			token, found = next, true
		}
	}
	return token, found, nil
}

// admitBearer names the bearer of a token. If it has no grant, the name comes with an error.
func (s *Server) admitBearer(ctx context.Context, token string) (client string, err error) {
	client, err = s.config.access.IdentifyBearer(ctx, token)
	switch {
	case errors.Is(err, ErrCannotVerify):
		return "", s.refuse(refusedUntrusted, wire.Unavailable, codes.Unavailable, err.Error())
	case err != nil:
		return client, s.badTokenError(err)
	}
	if err := s.config.access.CheckGranted(client); err != nil {
		return client, s.forbiddenError(err)
	}
	if conn := connectionOf(ctx); conn != nil {
		conn.Prove()
	}
	return client, nil
}

func (s *Server) badTokenError(err error) error {
	return s.refuse(refusedUntrusted, "", codes.Unauthenticated, fmt.Sprint("the bearer token is refused: ", err))
}

// screen authenticates a gRPC call to one of Serve's ports before its message is read, so that a stranger's
// takes no memory. A server that takes no tokens has nothing to do, since its handshake lets no stranger in.
func (s *Server) screen(ctx context.Context, header headers) error {
	if s.config.access.Tokens == nil {
		return nil
	}
	client, done, err := s.authenticate(ctx, nil, header)
	if err != nil {
		return s.recordRefusal(ctx, client, header, err)
	}
	done()
	return nil
}

// screenNative is screen for gRPC's own transport, where waiting for an issuer would hold up the
// whole connection. A few such calls are let through undecided, for screenUndecided to settle.
func (s *Server) screenNative(ctx context.Context, method string, header headers) (context.Context, error) {
	token, found, _ := s.tokenOf(header)
	if !found {
		return ctx, s.screen(ctx, header)
	}
	impatient, cancel := context.WithCancel(ctx)
	cancel()
	_, _, err := s.config.access.Tokens.Verify(impatient, token)
	if !errors.Is(err, ErrCannotVerify) || isStandard(method) || !s.undecided.TryAcquire(1) {
		return ctx, s.screen(impatient, header)
	}
	decided := sync.OnceFunc(func() { s.undecided.Release(1) })
	context.AfterFunc(ctx, decided) // gRPC may run no handler
	return context.WithValue(ctx, undecidedKey{}, decided), nil
}

type undecidedKey struct{}

func (s *Server) screenUndecided(ctx context.Context) error {
	decided, isUndecided := ctx.Value(undecidedKey{}).(func())
	if !isUndecided {
		return nil
	}
	defer decided()
	return s.screen(ctx, grpcHeaders(ctx))
}

// chargeRefusal counts an HTTP request that failed authentication against its connection, unless a client has
// been proven there. The answer holds memory until it is read, so a connection with many is told to close.
func chargeRefusal(w http.ResponseWriter, r *http.Request) {
	if conn := connectionOf(r.Context()); conn != nil && conn.Charge() >= refusalsToClose {
		w.Header().Set("Connection", "close") // over HTTP/2, that is a GOAWAY
	}
}
