package server_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/server"
	"github.com/allocrouter/allocrouter/internal/wire"
)

const issuer = "https://issuer.test"

// issuerInMemory takes "s3cret.SUBJECT". The key of "slow.SUBJECT" arrives 3 s after the bubble's start.
type issuerInMemory struct{}

func (issuerInMemory) Verify(ctx context.Context, token string) (_, subject string, err error) {
	kind, subject, _ := strings.Cut(token, ".")
	arrival := time.Until(time.Date(2000, 1, 1, 0, 0, 3, 0, time.UTC))
	switch {
	case kind == "s3cret", kind == "slow" && arrival <= 0:
		return issuer, subject, nil
	case kind != "slow":
		return "", "", errors.New("nobody signed it")
	}
	select {
	case <-time.After(arrival):
		return issuer, subject, nil
	case <-ctx.Done():
		return "", "", server.ErrCannotVerify
	}
}

func withTokens(more ...server.Option) []server.Option {
	return append(more, server.WithTokens(issuerInMemory{}), server.WithGrant("default", issuer+"#lobby", "studio.crt"))
}

// onEachLayoutWithTokens has a handshake go on without a certificate.
func onEachLayoutWithTokens(t *testing.T, test func(*world), opts ...server.Option) {
	onEachLayout(t, test, append(withTokens(opts...), optionalCertificate{server.WithRouters()})...)
}

// optionalCertificate tells runWorld how to make the server's credentials.
type optionalCertificate struct{ server.Option }

func isOptionalCertificate(option server.Option) bool {
	_, is := option.(optionalCertificate)
	return is
}

func bearer(token string, more ...string) []string {
	return append(more, "Authorization", "Bearer "+token)
}

// expectAnswer asks over each protocol.
func (c *client) expectAnswer(code codes.Code, httpStatus, text string, headers ...string) {
	c.Helper()
	_, err := c.allocate("", headers...)
	c.expectCode(err, code)
	c.expect(fmt.Sprint(err), text)
	c.expect(c.post(c.h1, nil, headers...), httpStatus, text)
	c.expect(c.post(c.h2, nil, headers...), httpStatus, text)
}

func TestTokensBesideCertificates(t *testing.T) {
	var access strings.Builder
	onEachLayoutWithTokens(t, func(w *world) {
		plain, certified := w.client(nil), w.named("matchmaker")
		plain.expectAnswer(codes.OK, "200 OK", "", bearer("s3cret.lobby")...)
		if sent := fmt.Sprint(w.lastHeader); strings.Contains(sent, "s3cret") {
			w.Errorf("the cluster got %s", sent)
		}
		plain.expectAnswer(codes.OK, "200 OK", "", "Authorization", "bearer  s3cret.lobby")
		plain.expectAnswer(codes.Unauthenticated, "401", "is missing") // although the connection is proven by now
		plain.expectAnswer(codes.Unauthenticated, "401", "is missing", "Authorization", "Basic s3cret.lobby")
		plain.expectAnswer(codes.Unauthenticated, "401", "nobody signed it", bearer("forged.s3cret")...)
		plain.expectAnswer(codes.Unauthenticated, "401", "no subject", bearer("s3cret.")...)
		plain.expectAnswer(codes.Unauthenticated, "401", "has two", bearer("s3cret.lobby", bearer("s3cret.other")...)...)
		plain.expectAnswer(codes.PermissionDenied, "403", issuer+"#stranger", bearer("s3cret.stranger")...)
		w.expect(plain.post(plain.h1, nil), "Www-Authenticate:[Bearer]")
		w.expect(plain.post(plain.h1, strings.NewReader(`{"namespace":"other"}`), bearer("s3cret.lobby")...), "403")
		w.expect(plain.send(plain.h1, http.MethodDelete, "/allocations/match", nil), "401")
		_, err := grpc_health_v1.NewHealthClient(plain.conn).Check(w.Context(), &grpc_health_v1.HealthCheckRequest{})
		w.expectCode(err, codes.Unauthenticated)

		certified.expectAnswer(codes.OK, "200 OK", "")
		certified.expectAnswer(codes.PermissionDenied, "403", "#stranger", bearer("s3cret.stranger")...) // as through a proxy

		w.stop()
		w.expect(access.String(), `"client":"`+issuer+`#lobby"`, `"client":"`+issuer+`#stranger"`)
		if logs := access.String() + w.log(); strings.Contains(logs, "s3cret") {
			w.Errorf("a token is in the log:\n%s", logs)
		}
	}, server.WithAccessLog(&access))
}

func TestNoGrantLetsNoTokenIn(t *testing.T) {
	for _, grants := range [][]string{nil, {issuer, "https:", issuer + "#", "lobby"}} {
		options := []server.Option{server.WithTokens(issuerInMemory{}), optionalCertificate{server.WithRouters()}}
		if grants != nil {
			options = append(options, server.WithGrant("*", grants...))
		}
		inWorld(t, func(w *world) {
			w.client(nil).expectAnswer(codes.PermissionDenied, "403", "has no grant", bearer("s3cret.lobby")...)
		}, options...)
	}
}

func TestABearerIsDenied(t *testing.T) {
	for _, line := range []string{issuer + "#lobby # left", issuer, "lobby"} {
		onEachLayoutWithTokens(t, func(w *world) {
			c := w.client(nil)
			w.eu.SetFull(true)
			w.us.SetFull(true)
			ended := make(chan error)
			go func() {
				_, err := c.allocate("", bearer("s3cret.lobby", wire.WaitHeader, "1h")...)
				ended <- err
			}()
			time.Sleep(time.Minute)
			w.write("ca/gone.deny", []byte(line))
			denied := time.Now()
			w.expectCode(<-ended, codes.Unauthenticated)
			if time.Since(denied) > 2*time.Second {
				w.Errorf("its wait went on for %v", time.Since(denied))
			}
			c.expectAnswer(codes.Unauthenticated, "401", "denied by gone.deny", bearer("s3cret.lobby")...)
		})
	}
}

func TestAWaitForAnIssuerHoldsUpNoOtherCall(t *testing.T) {
	onEachLayoutWithTokens(t, func(w *world) {
		c, began := w.client(nil), time.Now()
		var calls sync.WaitGroup
		for subject, want := range map[string]codes.Code{"lobby": codes.OK, "stranger": codes.PermissionDenied} {
			calls.Go(func() {
				_, err := c.allocate("", bearer("slow."+subject)...)
				w.expectCode(err, want)
			})
		}
		synctest.Wait()
		_, err := c.allocate("", bearer("s3cret.lobby")...)
		if err != nil || time.Since(began) > time.Second {
			w.Errorf("after %v: %v", time.Since(began), err)
		}
		calls.Wait()
	})
}

func TestStrangersCannotUseUpTheConnections(t *testing.T) {
	inWorld(t, func(w *world) {
		proven := w.client(nil)
		w.eu.SetFull(true)
		w.us.SetFull(true)
		waited := make(chan error)
		go func() {
			_, err := proven.allocate("", bearer("s3cret.lobby", wire.WaitHeader, "1m")...)
			waited <- err
		}()
		synctest.Wait()

		var open atomic.Int32
		stranger := w.client(nil)
		for i := range 600 {
			conn := stranger.dial()
			w.must(conn.Handshake())
			if i%2 == 0 { // a public issuer signs for anyone
				_, _ = io.WriteString(conn, "GET /allocations/a HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer s3cret.stranger\r\n\r\n")
			}
			open.Add(1)
			go func() {
				_, _ = io.Copy(io.Discard, conn)
				open.Add(-1)
			}()
		}
		synctest.Wait()
		if open.Load() > 512 {
			w.Errorf("strangers hold %d connections", open.Load())
		}
		w.eu.SetFull(false)
		w.must(<-waited)
		w.client(nil).expectAnswer(codes.OK, "200 OK", "", bearer("s3cret.lobby")...)
		w.named("matchmaker").expectAnswer(codes.OK, "200 OK", "")
	}, append(withTokens(), optionalCertificate{server.WithRouters()})...)
}

func TestAStrangersRequestIsRefusedBeforeItsBody(t *testing.T) {
	onEachLayoutWithTokens(t, func(w *world) {
		c, began := w.client(nil), time.Now()
		ctx := metadata.AppendToOutgoingContext(w.Context(), bearer("s3cret.stranger")...)
		stream, err := c.conn.NewStream(ctx, &grpc_health_v1.Health_ServiceDesc.Streams[0], allocationpb.AllocateMethod)
		w.must(err)
		w.expectCode(stream.RecvMsg(new(allocationpb.AllocationResponse)), codes.PermissionDenied)
		body, unfinished := io.Pipe()
		defer unfinished.Close()
		w.expect(c.post(c.h2, body), "401")
		if time.Since(began) > time.Second {
			w.Errorf("the server waited %v for them", time.Since(began))
		}
	})
}

// A connection that has had many refusals is closed, and that must not hide why from its client.
func TestEveryRefusalSaysWhy(t *testing.T) {
	onEachLayoutWithTokens(t, func(w *world) {
		c := w.client(nil)
		for range 600 {
			if _, err := c.allocate("", bearer("forged")...); status.Code(err) != codes.Unauthenticated {
				w.Fatal(err)
			}
			w.expect(c.post(c.h2, nil, bearer("forged")...), "401")
		}
	})
}

func TestAScopeSharesItsKeys(t *testing.T) {
	const scope = "studio.crt/matchmaker" // so it has the keys from before there was a scope
	onEachLayoutWithTokens(t, func(w *world) {
		matchmaker, lobby, other := w.named("matchmaker"), w.client(nil), w.named("other")
		_, err := matchmaker.allocate("", wire.KeyHeader, "match")
		w.must(err)
		w.expect(lobby.send(lobby.h1, http.MethodGet, "/allocations/match", nil, bearer("s3cret.lobby")...), `"eu-1"`)
		w.expect(lobby.post(lobby.h1, nil, bearer("s3cret.lobby", wire.KeyHeader, "match")...), `"eu-1"`)
		w.expect(other.send(other.h1, http.MethodGet, "/allocations/match", nil), "404")

		found, err := w.router.Find(w.Context(), "", server.ScopedKey(scope, "match"))
		w.must(err)
		w.expect(found.Server.GetGameServerName(), "eu-1")
		_, err = w.router.Allocate(w.Context(), &allocationpb.AllocationRequest{}, allocator.IdempotencyKey(server.ScopedKey(scope, "own")))
		w.must(err)
		w.expect(lobby.send(lobby.h1, http.MethodDelete, "/allocations/own", nil, bearer("s3cret.lobby")...), "200 OK")

		_, err = server.New(w.router, server.WithKeyScope("a", "x.crt"), server.WithKeyScope("b", "x.crt"))
		w.expect(fmt.Sprint(err), "two scopes")
	}, server.WithKeyScope(scope, issuer+"#lobby"))
}

func TestAnEmbeddedServerTakesTokens(t *testing.T) {
	inWorld(t, func(w *world) {
		embedded, err := server.New(w.router, withTokens()...)
		w.must(err)
		for token, want := range map[string]int{"": 401, "forged": 401, "s3cret.stranger": 403, "s3cret.lobby": 200} {
			request := httptest.NewRequestWithContext(w.Context(), http.MethodPost, "/gameserverallocation", nil)
			if token != "" {
				request.Header.Set("Authorization", "Bearer "+token)
			}
			answer := httptest.NewRecorder()
			embedded.ServeHTTP(answer, request)
			if answer.Code != want {
				w.Errorf("%q: %d, want %d", token, answer.Code, want)
			}
		}
	})
}
