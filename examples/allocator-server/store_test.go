package main

import (
	"strings"
	"testing"

	"github.com/allocrouter/allocrouter/allocator/allocatortest"
	"github.com/allocrouter/allocrouter/internal/devtools/valkeytest"
	"github.com/allocrouter/allocrouter/internal/pki"
)

const storePassword = "hunter2"

func (s *site) expectNoPassword(texts ...string) {
	s.Helper()
	for _, text := range append(texts, s.log()) {
		if strings.Contains(text, storePassword) {
			s.Errorf("the password is in:\n%s", text)
		}
	}
}

// replica has the same files as s, and a client whose certificate is a renewal of s's.
func (s *site) replica(clusters ...*allocatortest.Cluster) *site {
	r := newSite(s.TB, clusters...)
	r.env = s.env
	r.write("client-ca/studio.crt", s.ca.CertPEM)
	r.writePair("client", pki.MustIssue(s.ca, pki.Spec{Usage: pki.Client, Name: "matchmaker"}))
	return r
}

func TestReplicasShareAClientsKeys(t *testing.T) {
	store := valkeytest.Start(t, valkeytest.Options{Password: storePassword})
	eu := allocatortest.New(t, "eu", allocatortest.WithServers(3))
	first := newSite(t, eu)
	first.env = append(first.env, "STORE="+store.URL())
	first.start()
	second := first.replica(eu).start()

	const key = "Idempotency-Key: ranked/7"
	first.expect(first.post("{}", "-H", key), `"eu-1"`)
	second.expect(second.curl("/allocations/ranked/7?namespace=default"), `"eu-1"`, "allocrouter-cluster: eu")
	second.expect(second.curl("/allocations/ranked%2F7", "-X", "DELETE"), " 200")
	first.expect(first.curl("/allocations/ranked/7"), " 404", "NOT_FOUND")
	first.expect(first.post("{}", "-H", key), `"eu-2"`)

	store.Kill()
	second.expect(second.curl("/allocations/ranked/7"), " 503", "the store cannot be asked")
	second.expect(second.post("{}"), `"eu-3"`)
	second.expectNoPassword(
		second.curl("/allocations/ranked/7"),
		second.get("admin-port", "/"),
		second.get("admin-port", "/status"),
		second.get("admin-port", "/metrics"),
		second.get("admin-port", "/debug/pprof/cmdline"))
}

func TestKeyLifetime(t *testing.T) {
	s := newSite(t, allocatortest.New(t, "eu", allocatortest.WithServers(1)))
	s.start("--store", valkeytest.Start(t, valkeytest.Options{}).URL(), "--key-lifetime", "1s")
	s.expect(s.post("{}", "-H", "Idempotency-Key: match"), `"eu-1"`)
	s.until("the key's end", func() bool { return strings.Contains(s.curl("/allocations/match"), "NOT_FOUND") })
}

func TestABadStoreStopsTheStart(t *testing.T) {
	url := "redis://:" + storePassword + "@" + valkeytest.Start(t, valkeytest.Options{Password: "another"}).Addr()
	eu := allocatortest.New(t, "eu")
	for _, test := range []struct {
		arg  string
		code int
		want string
	}{
		{"--store=" + url, 1, "WRONGPASS"},
		{"--store=" + url + "/zero", 1, "--store: redisstore: invalid URL: the path must be a database number"},
		{"-store=" + url, 2, "unknown shorthand flag"},
		{url, 2, "unexpected argument"},
		{"--store-wait=1h", 1, "WRONGPASS"},
		{"--key-lifetime=-1s", 2, "--key-lifetime cannot be negative"},
		{"--max-waiters=-1", 2, "--max-waiters cannot be negative"},
		{"--help", 0, "$STORE"},
	} {
		s := newSite(t, eu)
		s.env = append(s.env, "STORE="+url)
		s.launch(test.arg)
		if code := s.exitCode(); code != test.code {
			t.Errorf("%s: exit code %d, want %d", test.arg, code, test.code)
		}
		s.expect(s.log(), test.want)
		s.expectNoPassword()
	}
}
