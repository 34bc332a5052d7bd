package server_test

import (
	"strings"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/allocrouter/allocrouter/allocator/server"
	"github.com/allocrouter/allocrouter/internal/wire"
)

// requestsOfRouters maps each request that only a router may send to what its refusal names.
var requestsOfRouters = map[string]string{
	`{"metadata": {"labels": {"allocrouter/orphan": "true"}}}`:                                                     "write the label",
	`{"metadata": {}, "metaPatch": {"labels": {"allocrouter/key": "k"}}}`:                                          "write the label",
	`{"metadata": {"annotations": {"allocrouter/allocated-at": "2030-01-01T00:00:00Z"}}}`:                          "write the annotation",
	`{"gameServerSelectors": [{}, {"matchLabels": {"allocrouter/key": "k"}}]}`:                                     "select by the label",
	`{"gameServerSelectors": [{}], "requiredGameServerSelector": {"matchLabels": {"allocrouter/key": "k"}}}`:       "select by the label",
	`{"preferredGameServerSelectors": [{"matchExpressions": [{"key": "allocrouter/key", "operator": "Exists"}]}]}`: "select by the label",
}

func TestUnderGrantsOnlyARouterRelaysOrUsesOurLabels(t *testing.T) {
	inWorld(t, func(w *world) {
		player, router := w.named("matchmaker"), w.named("hub")
		for body, refusal := range requestsOfRouters {
			w.expect(player.post(player.h2, strings.NewReader(body)), "403", refusal, "--router")
		}
		_, err := player.allocate("", wire.ViaHeader, "someone")
		w.expectCode(err, codes.PermissionDenied)
		w.expect(player.post(player.h1, nil, wire.ViaHeader, "someone"), "403", "relay a request")
		if taken := w.eu.Allocated(); len(taken) > 0 {
			w.Errorf("refused requests took %v", taken)
		}

		const avoidsMarks = `{"selectors": [{"matchExpressions": [{"key": "allocrouter/orphan", "operator": "NotIn", "values": ["true"]}]}]}`
		w.expect(player.post(player.h2, strings.NewReader(avoidsMarks), "Idempotency-Key", "match-1"), "200 OK")
		w.expect(player.send(player.h2, "DELETE", "/allocations/match-1", nil), "200 OK")

		for body := range requestsOfRouters {
			w.expect(router.post(router.h2, strings.NewReader(body), wire.ViaHeader, "hub"), "200 OK")
		}
		_, err = router.allocate("other", wire.ViaHeader, "hub")
		w.expectCode(err, codes.PermissionDenied) // a router needs its grants like anyone
	}, server.WithGrant("default", "studio.crt"), server.WithRouters("studio.crt/hub"))
}

func TestWithoutGrantsAnyClientMayBeARouter(t *testing.T) {
	inWorld(t, func(w *world) {
		c := w.named("hub")
		for body := range requestsOfRouters {
			w.expect(c.post(c.h2, strings.NewReader(body), wire.ViaHeader, "hub"), "200 OK")
		}
	})
}

func TestNamingARouterKeepsOthersFromBeingOne(t *testing.T) {
	inWorld(t, func(w *world) {
		_, err := w.named("hub").allocate("", wire.ViaHeader, "hub")
		w.must(err)
		_, err = w.named("matchmaker").allocate("", wire.ViaHeader, "hub")
		w.expectCode(err, codes.PermissionDenied)
	}, server.WithRouters("studio.crt/hub"))
}
