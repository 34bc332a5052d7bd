package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/allocrouter/allocrouter/allocator/allocatortest"
)

func TestTheAccessLogIsAppendedTo(t *testing.T) {
	s := newSite(t, allocatortest.New(t, "eu", allocatortest.WithServers(1)))
	s.write("access.log", []byte("earlier\n"))
	conn := s.start("--access-log", "access.log").dial()
	reply, err := s.allocate(conn)
	s.must(err)
	s.expect(s.get("admin-port", "/metrics"),
		"allocrouter_server_access_log_dropped_total 0",
		`allocrouter_server_refusals_total{allocrouter_reason="overloaded"} 0`,
		`allocrouter_calls_total{allocrouter_result="unavailable"} 0`,
		`allocrouter_server_client_ca_expiry_seconds{allocrouter_file="studio.crt"} `)
	s.stop()
	s.exitCode()
	written, err := os.ReadFile(filepath.Join(s.dir, "access.log"))
	s.must(err)
	s.expect(string(written), "earlier\n{", `"client":"studio.crt/matchmaker"`, `"server":"`+reply.GetGameServerName())
}

func TestTheAccessLogOnStandardOutput(t *testing.T) {
	s := newSite(t, allocatortest.New(t, "eu", allocatortest.WithServers(1)))
	_, err := s.allocate(s.start("--access-log", "-").dial())
	s.must(err)
	s.until("the line", func() bool { return strings.Contains(s.log(), `"result":"allocated"`) })
}

func TestAnAccessLogThatCannotBeOpenedStopsTheStart(t *testing.T) {
	s := newSite(t, allocatortest.New(t, "eu", allocatortest.WithServers(1)))
	s.launch("--access-log", "missing/access.log")
	if code := s.exitCode(); code != 1 {
		t.Errorf("the server exited with %d", code)
	}
	s.expect(s.log(), "--access-log: open missing/access.log")
}
