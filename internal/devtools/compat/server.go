package main

import (
	"context"
	"errors"

	"github.com/allocrouter/allocrouter/internal/devtools/rig"
)

// serverProbe uses a running server, and notes the names that work.
type serverProbe struct {
	server   *rig.Server
	client   *client
	clusters *clusters
	found    names
}

func observeServer(ctx context.Context, r *rig.Rig, clusters *clusters, found names) (err error) {
	// With room for one call, a second one shows what a refusal looks like.
	server, err := r.StartServer(func(rig.LogLine) {}, "--max-namespace-calls=1")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, server.Stop()) }()
	client, err := newClient(r, server)
	if err != nil {
		return err
	}
	defer client.close()

	p := serverProbe{server: server, client: client, clusters: clusters, found: found}
	p.observeRoutes(ctx)
	p.observeHeaders(ctx)
	p.observeMetrics(ctx)
	return nil
}

func (p serverProbe) addIf(works bool, words ...string) {
	if works {
		p.found.add(words...)
	}
}
