package main

import (
	"strings"
	"testing"

	"github.com/allocrouter/allocrouter/allocator/allocatortest"
	"github.com/allocrouter/allocrouter/internal/devtools/valkeytest"
)

func TestTicketsWithAllocctl(t *testing.T) {
	eu := allocatortest.New(t, "eu")
	s, allocctl := newSite(t, eu).start(), buildAllocctl(t)
	ctl := func(args string) string {
		return s.run(allocctl, strings.Fields(args+" --secrets-dir client --endpoint "+s.addresses["grpc-port"])...)
	}
	s.expect(ctl("allocate --async"), "--async needs", "exit status 2")
	for _, key := range []string{"first", "second"} {
		s.expect(ctl("allocate --async --wait 5m --idempotency-key "+key), "still waiting", "exit status 12")
	}
	s.expect(ctl("find second -o json"), `"result": "pending"`, `"place": 2`, "exit status 12")
	s.expect(ctl("release first"), "released")
	s.expect(ctl("find first"), "exit status 9")
	eu.AddServers(1, allocatortest.GameServer{})
	s.until("the ticket's server", func() bool { return strings.Contains(ctl("find second"), "eu-1") })
}

func TestAnotherReplicaCarriesATicketOn(t *testing.T) {
	eu := allocatortest.New(t, "eu")
	first := newSite(t, eu)
	first.env = append(first.env, "STORE="+valkeytest.Start(t, valkeytest.Options{}).URL())
	second := first.start().replica(eu).start()

	first.expect(first.post("{}", "-H", "Idempotency-Key: match", "-H", "allocrouter-wait: 5m", "-H", "Prefer: respond-async"),
		" 202", "location: /allocations/match?namespace=default")
	second.expect(second.curl("/allocations/match"), " 202")
	first.stop()
	first.exitCode()
	second.expect(second.curl("/allocations/match"), " 202")
	eu.AddServers(2, allocatortest.GameServer{})
	second.until("the ticket's server", func() bool { return strings.Contains(second.curl("/allocations/match"), `"eu-1"`) })
	if taken := eu.Allocated(); len(taken) != 1 {
		t.Errorf("%d servers were taken", len(taken))
	}
}
