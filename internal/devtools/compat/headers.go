package main

import (
	"context"
	"crypto/rand"
	"slices"
	"strings"
)

const preferHeader = "allocrouter-prefer"

// httpHeaders are written by the protocol, and not promised by us.
var httpHeaders = []string{"connection", "content-length", "date"}

// protocol is one way to allocate.
type protocol struct {
	name     string
	allocate func(ctx context.Context, headers ...string) answer
	// lossy is the lossy cluster that is kept for it.
	lossy string
}

// observeHeaders counts a request header if it has its effect, and a reply header if some reply has it.
func (p serverProbe) observeHeaders(ctx context.Context) {
	rest := protocol{name: "rest", allocate: p.client.overREST, lossy: lossyForREST}
	grpc := protocol{name: "grpc", allocate: p.client.overGRPC, lossy: lossyForGRPC}
	for _, via := range []protocol{rest, grpc} {
		p.observeKey(ctx, via, "allocrouter-idempotency-key")
		p.observeKey(ctx, via, "allocrouter-idempotency-key-bin")
		p.observeRouting(ctx, via)
		p.observeForwarding(ctx, via)
	}
	p.observeKey(ctx, rest, "idempotency-key")
	p.observeOverload(ctx, rest)
	p.addIf(rest.allocate(ctx, "grpc-timeout", "1n").err != nil, "request-header", rest.name, "grpc-timeout")
}

func (p serverProbe) observeKey(ctx context.Context, via protocol, header string) {
	key := rand.Text()
	first := via.allocate(ctx, header, key)
	repeat := via.allocate(ctx, header, key)
	p.addIf(first.err == nil && repeat.gameServer == first.gameServer, "request-header", via.name, header)
}

func (p serverProbe) observeRouting(ctx context.Context, via protocol) {
	preferred := via.allocate(ctx, preferHeader, secondCluster)
	p.addIf(preferred.cameFrom(secondCluster), "request-header", via.name, preferHeader)
	p.addReplyHeaders(via, preferred)

	// Without the header, each of these calls would go on to the first cluster.
	for header, cluster := range map[string]string{"allocrouter-prefer-only": "absent", "allocrouter-at-most-once": via.lossy} {
		stopped := via.allocate(ctx, preferHeader, cluster, header, "true")
		p.addIf(stopped.err != nil, "request-header", via.name, header)
		p.addReplyHeaders(via, stopped)
	}
}

// observeForwarding finds the headers that reach the cluster.
func (p serverProbe) observeForwarding(ctx context.Context, via protocol) {
	const id = "0123456789abcdef0123456789abcdef"
	via.allocate(ctx, "allocrouter-via", id, "traceparent", "00-"+id+"-0123456789abcdef-01", "tracestate", "id="+id, "baggage", "id="+id)
	for header, values := range *p.clusters.lastHeaders.Load() {
		p.addIf(strings.Contains(strings.Join(values, ","), id), "request-header", via.name, header)
	}
}

// observeOverload sends a call while the slow cluster holds the only one that the server has room for.
func (p serverProbe) observeOverload(ctx context.Context, via protocol) {
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		via.allocate(ctx, preferHeader, slowCluster)
	}()
	select {
	case <-p.clusters.arrived:
		p.addReplyHeaders(via, via.allocate(ctx))
	case <-ended:
	}
	close(p.clusters.resume)
	<-ended
}

func (p serverProbe) addReplyHeaders(via protocol, reply answer) {
	for _, name := range reply.headerNames {
		name = strings.ToLower(name)
		p.addIf(!slices.Contains(httpHeaders, name), "reply-header", via.name, name)
	}
}
