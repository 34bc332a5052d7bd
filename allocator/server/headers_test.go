package server_test

import (
	"fmt"
	"strings"
	"testing"

	"google.golang.org/grpc/metadata"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/internal/wire"
)

func TestAKeyIsTheSameUnderEachOfItsNames(t *testing.T) {
	onEachLayout(t, func(w *world) {
		c := w.named("matchmaker")
		for _, headers := range [][]string{
			{wire.KeyHeader, "match"},
			{"Grpc-Metadata-" + wire.KeyHeader, "match"},
			{"Idempotency-Key", `"match"`},
			{"Grpc-Metadata-Idempotency-Key", "match"},
			{wire.KeyHeader, "match", wire.KeyHeader, "match", "Idempotency-Key", "match"},
			{wire.KeyHeader, "match", "x-allocation-id", "7", "x-router", "edge", "x-amzn-idempotency-token", "8"},
		} {
			name, err := c.allocate("", headers...)
			w.must(err)
			w.expect(name, "eu-1")
			w.expect(c.post(c.h1, nil, headers...), `"eu-1"`)
		}
		w.expect(c.post(c.h2, nil, "Grpc-Metadata-"+wire.BinaryKeyHeader, "bWF0Y2g="), `"eu-1"`)
		w.expect(c.post(c.h2, nil, "Grpc-Metadata-"+wire.PreferHeader, "us", "Grpc-Metadata-"+wire.WaitHeader, "1s"), `"us-1"`, "Waited")
	})
}

func TestAnOptionUnderANearNameOrGivenTwiceIsRefused(t *testing.T) {
	onEachLayout(t, func(w *world) {
		c := w.named("matchmaker")
		for want, headers := range map[string][]string{
			"allocrouter-wait-for":                       {"allocrouter-wait-for", "5s"},
			"allocrouter-cluster":                        {"allocrouter-cluster", "us"},
			"grpc-metadata-allocrouter-key":              {"Grpc-Metadata-allocrouter-key", "a"},
			"x-allocrouter-wait":                         {"X-Allocrouter-Wait", "5s"},
			"allocrouter_idempotency_key":                {"allocrouter_idempotency_key", "a"},
			"alocrouter-prefer":                          {"alocrouter-prefer", "us"},
			"x-idempotency-key":                          {"X-Idempotency-Key", "a"},
			"idempotence-key":                            {"Idempotence-Key", "a"},
			"allocrouter-idempotency-key is given twice": {wire.KeyHeader, "a", wire.KeyHeader, "b"},
			"idempotency-key is given twice":             {wire.KeyHeader, "a", "Idempotency-Key", "b"},
			"key is given twice":                         {wire.KeyHeader, "a", wire.BinaryKeyHeader, "Yg"},
			"allocrouter-wait is given twice":            {wire.WaitHeader, "1s", "Grpc-Metadata-" + wire.WaitHeader, "2s"},
			"allocrouter-in-cluster is given twice":      {wire.InClusterHeader, "eu", wire.InClusterHeader, "us"},
			"allocrouter-at-most-once is given twice":    {wire.AtMostOnceHeader, "true", wire.AtMostOnceHeader, "false"},
		} {
			_, err := c.allocate("", headers...)
			w.expectReason(err, wire.InvalidRequest)
			if err != nil {
				w.expect(err.Error(), want)
			}
			w.expect(strings.ToLower(c.post(c.h1, nil, headers...)), "400 bad request", want)
		}
		w.expect(c.post(c.h1, nil), `"eu-1"`)
	})
}

// A newer router may send headers that this release lacks, and an older one passes on those that it did not know.
func TestARouterOfAnotherReleaseIsServed(t *testing.T) {
	onEachLayout(t, func(w *world) {
		c := w.named("hub")
		headers := []string{wire.ViaHeader, "abc", "allocrouter-from-the-future", "1", "idempotency-key", "for-the-first-router"}
		for _, want := range []string{"eu-1", "eu-2"} {
			name, err := c.allocate("", headers...)
			w.must(err)
			w.expect(name, want)
		}
		w.expect(c.post(c.h1, nil, headers...), `"eu-3"`)
	})
}

func TestARouterReadsTheSameNamesInItsContext(t *testing.T) {
	inWorld(t, func(w *world) {
		allocate := func(headers ...string) (*allocationpb.AllocationResponse, error) {
			return w.router.Allocate(metadata.AppendToOutgoingContext(w.Context(), headers...), &allocationpb.AllocationRequest{})
		}
		for range 2 {
			reply, err := allocate("grpc-metadata-"+wire.KeyHeader, "match")
			w.must(err)
			w.expect(reply.GetGameServerName(), "eu-1")
		}
		if sent := fmt.Sprint(w.lastHeader); strings.Contains(sent, "idempotency") {
			w.Errorf("the cluster got %s", sent)
		}
		_, err := allocate("allocrouter-wait-for", "1s")
		w.expectReason(err, wire.InvalidRequest)
	})
}
