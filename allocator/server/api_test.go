package server_test

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/status"

	"github.com/allocrouter/allocrouter/allocator/server"
	"github.com/allocrouter/allocrouter/internal/wire"
)

func TestKeysAreScopedToTheClient(t *testing.T) {
	onEachLayout(t, func(w *world) {
		first, renewed, other := w.named("arena"), w.named("arena"), w.named("racing")
		name, err := first.allocate("", wire.KeyHeader, "match")
		w.must(err)
		w.expect(renewed.post(renewed.h1, nil, "Idempotency-Key", `"match"`), `"`+name+`"`)
		w.expect(renewed.post(renewed.h2, nil, wire.BinaryKeyHeader, "bWF0Y2g="), `"`+name+`"`)
		if theirs, err := other.allocate("", wire.KeyHeader, "match"); err != nil || theirs == name {
			w.Errorf("another client got %q, %v", theirs, err)
		}
	})
}

func TestHeaders(t *testing.T) {
	onEachLayout(t, func(w *world) {
		c := w.named("matchmaker")
		w.expect(c.post(c.h2, nil, wire.PreferHeader, "mars,us"), `"us-1"`, "Allocrouter-Cluster:[us]", "Allocrouter-Choice:[2]")
		w.expect(c.post(c.h1, nil, wire.AtMostOnceHeader, "maybe"), "400", wire.AtMostOnceHeader)
		w.expect(c.post(c.h1, nil, "Idempotency-Key", ""), "400", "idempotency-key is empty")

		const parent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
		headers := []string{"traceparent", parent, "authorization", "secret"}
		for _, call := range []func(){func() { _, _ = c.allocate("", headers...) }, func() { c.post(c.h1, nil, headers...) }} {
			w.lastHeader = nil
			call()
			if strings.Join(w.lastHeader["traceparent"], "") != parent || w.lastHeader["authorization"] != nil {
				w.Errorf("the cluster got %v", w.lastHeader)
			}
		}
		ourselves := w.lastHeader[wire.ViaHeader][0]
		w.expect(c.post(c.h1, nil, wire.ViaHeader, "another, "+ourselves), "429")
	})
}

// Each of these was also sent to Agones' allocator.
func TestRESTAgainstWhatAgonesDoes(t *testing.T) {
	inWorld(t, func(w *world) {
		c := w.named("matchmaker")
		post := func(body string, headers ...string) string { return c.post(c.h2, strings.NewReader(body), headers...) }
		// The same: empty fields are written out, and Grpc-Timeout is a deadline.
		w.expect(post(`{}`), `"addresses":[`, `"annotations":{`, `"count":"0"`, `"values":[]`)
		w.eu.SetDelay(time.Second)
		w.expect(post(`{}`, "Grpc-Timeout", "500m"), "504", `{"code":4,`)
		w.expect(post(`{}`, "Grpc-Timeout", "99999999H"), "200 OK")
		w.expect(post(`{}`, "Grpc-Timeout", "2s"), "400", "Grpc-Timeout")
		// Agones allocates for these two, and answers the third with code 422 and status 500.
		for _, body := range []string{`{} x`, `{"scheduling":7}`, `{"gameServerSelectors":[{"matchLabels":{"a b":"c"}}]}`} {
			w.expect(post(body), "400", `{"code":3,`)
		}
	})
}

func TestNoCapacityHasAgonesWordsAndTheChosenCode(t *testing.T) {
	codeOf := map[int]codes.Code{429: codes.ResourceExhausted, 404: codes.NotFound, 500: codes.Internal, 503: codes.Unavailable}
	for httpStatus, code := range codeOf {
		inWorld(t, func(w *world) {
			c := w.named("matchmaker")
			w.us.SetFull(true)
			_, err := c.allocate("other")
			answer := status.Convert(err)
			if answer.Code() != code || answer.Message() != wire.NoServerMessage || wire.ReasonOf(answer) != wire.NoCapacity {
				w.Errorf("%d: got %v", httpStatus, err)
			}
			w.expect(c.post(c.h1, strings.NewReader(`{"namespace":"other"}`)), http.StatusText(httpStatus), "Allocrouter-Reason:[NO_CAPACITY]")
		}, server.WithNoCapacityStatus(httpStatus))
	}
}

func TestAConnectionMayIdleBeforeItsFirstCall(t *testing.T) {
	onEachLayout(t, func(w *world) {
		c := w.named("matchmaker")
		c.conn.Connect()
		time.Sleep(4 * time.Minute)
		w.expect(c.conn.GetState().String(), "READY")
		_, err := c.allocate("")
		w.must(err)
	})
}

func TestEmbedded(t *testing.T) {
	inWorld(t, func(w *world) {
		s, err := server.New(w.router, server.WithTLS(w.trust), server.WithGrant("default", "studio.crt/arena"))
		w.must(err)
		grpcPort := newPort()
		restPort := newPort()
		theirs := grpc.NewServer(grpc.Creds(credentials.NewTLS(w.trust.TLS())))
		s.Register(theirs)
		go func() { _ = theirs.Serve(grpcPort) }()
		defer theirs.Stop()
		web := &http.Server{Handler: s, TLSConfig: w.trust.TLS()}
		go func() { _ = web.ServeTLS(restPort, "", "") }()
		defer web.Close()

		w.grpcPort = grpcPort
		w.restPort = restPort
		overGRPC := w.named("arena")
		ungranted := w.named("racing")
		overREST := w.named("arena")
		_, err = overGRPC.allocate("")
		w.must(err)
		_, err = ungranted.allocate("")
		w.expectCode(err, codes.PermissionDenied)
		w.expect(overREST.post(overREST.h2, nil), "200 OK")

		w.write("ca/gone.deny", []byte("arena"))
		time.Sleep(2 * time.Second)
		_, err = overGRPC.allocate("")
		w.expectCode(err, codes.Unauthenticated)
		w.expect(overREST.post(overREST.h2, nil), "401")
	})
}

func TestServeNeverFallsBackToPlainText(t *testing.T) {
	inWorld(t, func(w *world) {
		s, err := server.New(w.router)
		w.must(err)
		if err := s.Serve(w.Context(), server.Listeners{GRPC: newPort()}); err == nil {
			w.Error("it served")
		}
	})
}
