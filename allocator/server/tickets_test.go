package server_test

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/server"
	"github.com/allocrouter/allocrouter/internal/wire"
)

func (w *world) setFull(full bool) {
	w.eu.SetFull(full)
	w.us.SetFull(full)
}

func ticket(key, wait string) []string {
	return []string{"Idempotency-Key", key, wire.WaitHeader, wait, "Prefer", "return=minimal, Respond-Async; a=b"}
}

func TestATicketOverREST(t *testing.T) {
	onEachLayout(t, func(w *world) {
		c := w.named("lambda")
		w.expect(c.post(c.h1, nil, ticket("at once", "1m")...), "200 OK", `"eu-1"`)
		w.setFull(true)
		const location = "/allocations/ranked%2F7%3F?namespace=default"
		inDefault := strings.NewReader(`{"namespace":"default"}`)
		w.expect(c.post(c.h1, inDefault, ticket("ranked/7?", "5m")...),
			"202 Accepted", "Location:["+location+"]", "Preference-Applied:[respond-async]", "Retry-After:[1]")
		// The limit is one waiting call, and one that has returned does not count.
		w.expect(c.post(c.h2, nil, ticket("short", "10s")...), "202 Accepted", "Location:[/allocations/short]")
		w.expect(c.post(c.h2, nil, ticket("cancelled", "5m")...), "202 Accepted")
		c.h1.CloseIdleConnections()

		w.expect(c.send(c.h1, http.MethodGet, "/allocations/short", nil), "202 Accepted", `"place":2`, "Location:[/allocations/short]")
		w.expect(c.send(c.h1, http.MethodDelete, "/allocations/cancelled", nil), "200 OK")
		w.expect(c.send(c.h1, http.MethodGet, "/allocations/cancelled", nil), "404")
		time.Sleep(30 * time.Second)
		w.expect(c.send(c.h1, http.MethodGet, "/allocations/short", nil), "429", "NO_CAPACITY")

		w.setFull(false)
		time.Sleep(10 * time.Second)
		w.expect(c.send(c.h1, http.MethodGet, location, nil), "200 OK", "gameServerName")
		if taken := len(w.eu.Allocated()) + len(w.us.Allocated()); taken != 2 {
			w.Errorf("%d servers were taken, want 2", taken)
		}
		if log := w.log(); strings.Contains(log, "pending") {
			w.Errorf("a ticket is logged as a failure:\n%s", log)
		}
	}, server.WithMaxWaiters(1))
}

func TestRespondAsyncIsOnlyAPreference(t *testing.T) {
	inWorld(t, func(w *world) {
		c := w.named("lambda")
		w.setFull(true)
		w.expect(c.post(c.h1, nil, "Prefer", "respond-async", wire.WaitHeader, "1s"), "429")
		w.expect(c.post(c.h1, nil, "Prefer", "respond-async", wire.KeyHeader, "match"), "429")
		w.expect(c.post(c.h1, nil, wire.AsyncHeader, "true"), "400", "needs an idempotency key")
	})
}

func TestDeleteCancelsACallThatWaits(t *testing.T) {
	inWorld(t, func(w *world) {
		c := w.named("matchmaker")
		w.setFull(true)
		answer := make(chan string)
		go func() { answer <- c.post(c.h2, nil, wire.KeyHeader, "match", wire.WaitHeader, "1h") }()
		time.Sleep(time.Minute)
		w.expect(c.send(c.h1, http.MethodGet, "/allocations/match", nil), "202 Accepted", `"place":1`)
		w.expect(c.send(c.h1, http.MethodDelete, "/allocations/match", nil), "200 OK")
		w.expect(<-answer, "409 Conflict", "CANCELED")
	})
}

func TestATicketOverGRPC(t *testing.T) {
	onEachLayout(t, func(w *world) {
		c := w.named("lambda")
		w.setFull(true)
		_, err := c.allocate("", wire.KeyHeader, "match", wire.WaitHeader, "1m", wire.AsyncHeader, "true")
		w.expectCode(err, codes.NotFound)
		w.expectReason(err, wire.Pending)
		w.setFull(false)
		time.Sleep(10 * time.Second)
		_, err = allocationpb.NewKeyServiceClient(c.conn).Find(w.Context(), &allocationpb.KeyRequest{Key: "match"})
		w.must(err)
	})
}
