package server_test

import (
	"bytes"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/allocrouter/allocrouter/allocator/server"
	"github.com/allocrouter/allocrouter/internal/wire"
)

const traceID = "0af7651916cd43dd8448eb211c80319c"

func TestTheAccessLogExplainsEachRequestOnce(t *testing.T) {
	var log bytes.Buffer
	onEachLayout(t, func(w *world) {
		log.Reset()
		c := w.named("matchmaker")
		traced := func(key string, more ...string) []string {
			return append(more, wire.KeyHeader, key, "traceparent", "00-"+traceID+"-b7ad6b7169203331-01")
		}
		w.eu.SetFull(true)
		const request = `{"gameServerSelectors":[{"matchLabels":{"agones.dev/fleet":"arena"}}],"metadata":{"annotations":{"token":"s3cret"}}}`
		c.post(c.h1, strings.NewReader(request), traced("served", wire.PreferHeader, "eu")...)
		c.send(c.h2, http.MethodDelete, "/allocations/served", nil, traced("served")...)
		_, _ = c.allocate("other", traced("forbidden")...)
		_, _ = c.allocate("", traced("bad header", wire.WaitHeader, "soon")...)
		c.post(c.h2, strings.NewReader("{"), traced("bad body")...)
		w.us.SetFull(true)
		_, _ = c.allocate("", traced("full")...)
		w.stop()

		lines := slices.Collect(strings.Lines(log.String()))
		wanted := [][]string{
			{
				`"operation":"allocate","result":"allocated","key":"served"`,
				`"namespace":"default","selectors":"agones.dev/fleet=arena","preference":"prefer eu"`,
				`"outcome":"no_capacity"`, `"id":"`, `"cluster":"us","server":"` + w.us.Allocated()[0].Name,
			},
			{`"operation":"release","result":"released","key":"served"`, `"server":"` + w.us.Allocated()[0].Name},
			{`"result":"forbidden","refused":true,"key":"forbidden"`, `"namespace":"other"`, "may not allocate"},
			{`"result":"invalid","refused":true,"key":"bad header"`, "soon"},
			{`"result":"invalid","refused":true,"key":"bad body"`},
			{`"result":"no_capacity","key":"full"`, `"selectors":"any Ready server"`},
		}
		if len(lines) != len(wanted) || strings.Contains(log.String(), "s3cret") {
			w.Fatalf("the access log is:\n%s", &log)
		}
		for i, parts := range wanted {
			w.expect(lines[i], append(parts, `"client":"studio.crt/matchmaker"`, `"traceId":"`+traceID)...)
		}
		if strings.Contains(w.log(), "call failed") {
			w.Errorf("failures are logged twice:\n%s", w.log())
		}
	}, server.WithAccessLog(&log), server.WithGrant("default", "studio.crt"))
}

func TestWithoutAnAccessLogOnlyFailuresAreLogged(t *testing.T) {
	inWorld(t, func(w *world) {
		c := w.named("matchmaker")
		_, _ = c.allocate("", wire.KeyHeader, "match-1")
		_, _ = c.allocate("nowhere", wire.KeyHeader, "match-2")
		w.expect(w.log(), "call failed", "match-2", "no_policy")
		if strings.Contains(w.log(), "match-1") {
			w.Errorf("a served call is logged:\n%s", w.log())
		}
	})
}
