package server_test

import (
	"strings"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/allocrouter/allocrouter/internal/wire"
)

func TestAReplayedReplySaysSo(t *testing.T) {
	inWorld(t, func(w *world) {
		c := w.named("matchmaker")
		if first := c.post(c.h2, nil, "Idempotency-Key", "match"); strings.Contains(first, "Replayed") {
			w.Errorf("the first reply is %s", first)
		}
		w.expect(c.post(c.h2, nil, "Idempotency-Key", "match"), "200 OK", "Allocrouter-Replayed:[true]", "Allocrouter-Unconfirmed:[true]")
		w.expect(c.get("/allocations/match"), "200 OK", "Allocrouter-Unconfirmed:[true]")
	})
}

func TestAKeyWhoseServerWasReusedHasEnded(t *testing.T) {
	inWorld(t, func(w *world) {
		c := w.named("matchmaker")
		name := c.allocateKey("", "match")
		w.eu.ReturnToReady(name)
		for i := range 100 { // every server, and so that one
			c.allocateKey("", strings.Repeat("next", i+1))
		}

		_, err := c.allocate("", wire.KeyHeader, "match")
		w.expectCode(err, codes.FailedPrecondition)
		w.expectReason(err, wire.Ended)
		_, err = c.findMatch()
		w.expectReason(err, wire.Ended)
		w.expect(c.post(c.h1, nil, "Idempotency-Key", "match"), "410 Gone", "Allocrouter-Reason:[ENDED]", "release the key")
		w.expect(c.get("/allocations/match"), "410 Gone", "Allocrouter-Reason:[ENDED]")

		w.expect(c.delete("/allocations/match"), "404", "free again")
		w.expectMarked()
		w.expect(c.post(c.h1, nil, "Idempotency-Key", "match"), "200 OK")
	})
}
