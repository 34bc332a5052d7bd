package main

import (
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/allocrouter/allocrouter/allocator/allocatortest"
	"github.com/allocrouter/allocrouter/internal/certs"
	"github.com/allocrouter/allocrouter/internal/pki"
)

func TestAutoscalerPort(t *testing.T) {
	t.Parallel()
	const first, second = "the-first-secret-token", "the-second-secret-token"
	s := newSite(t, allocatortest.New(t, "eu", allocatortest.WithServers(0)))
	ca := pki.MustIssue(nil, pki.Spec{Name: "webhooks"})
	s.writePair("webhook", pki.MustIssue(ca, pki.Spec{Usage: pki.Server, Name: "webhook", Hosts: []string{"127.0.0.1"}}))
	s.write("token", []byte("\uFEFF"+first+"\r\n"))
	s.start("--autoscaler-port=0", "--autoscaler-tls-dir=webhook", "--autoscaler-token-file=token", "--log-level=debug", "--access-log=-")

	roots, err := certs.Parse(ca.CertPEM)
	s.must(err)
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true, TLSClientConfig: &tls.Config{RootCAs: certs.Pool(roots)}}}
	ask := func(path string) string {
		const body = `{"request": {"uid": "u", "name": "arena", "namespace": "default",
			"status": {"replicas": 7, "allocatedReplicas": 6, "readyReplicas": 1}}}`
		reply, err := client.Post("https://"+s.addresses["autoscaler-port"]+path, "application/json", strings.NewReader(body))
		s.must(err)
		defer reply.Body.Close()
		text, err := io.ReadAll(reply.Body)
		s.must(err)
		return fmt.Sprintf("%d %s", reply.StatusCode, text)
	}
	s.expect(ask("/autoscale/eu?buffer=5&max=10&token="+first), `200 {"response":{"uid":"u","scale":true,"replicas":10}}`)
	s.expect(ask("/autoscale/eu?max=10&token="+second), "401")
	s.expect(ask("/autoscale/us?max=10&token="+first), "404")
	s.expect(ask("/gameserverallocation?token="+first), "404")
	s.expect(s.get("admin-port", "/"), "Autoscaler", "it needs more than its max of 10", "Capacity")
	s.expect(s.get("admin-port", "/metrics"), "allocrouter_autoscaler_replicas{", `allocrouter_reason="at_max"`,
		`allocrouter_part="buffer"`, "allocrouter_autoscaler_lead_time_seconds{", "allocrouter_fleet_servers{")

	s.write("token", []byte("short"))
	s.until("the warning", func() bool { return strings.Contains(s.log(), "last good tokens") })
	s.expect(ask("/autoscale/eu?max=10&token="+first), "200")
	s.write("token", []byte(second))
	s.until("the new token", func() bool { return strings.HasPrefix(ask("/autoscale/eu?max=10&token="+second), "200") })
	s.expect(ask("/autoscale/eu?max=10&token="+first), "401")
	if shown := s.log() + s.get("admin-port", "/status"); strings.Contains(shown, "secret-token") {
		t.Errorf("a token is shown:\n%s", shown)
	}
}

func TestAutoscalerFlagsAreChecked(t *testing.T) {
	t.Parallel()
	cluster := allocatortest.New(t, "eu")
	const on = "--autoscaler-port=0 --autoscaler-tls-dir=tls "
	for args, want := range map[string]string{
		on: "needs --autoscaler-token-file",
		"--autoscaler-port=0 --autoscaler-token-file=token":             "needs --autoscaler-tls-dir",
		"--autoscaler-token-file=token":                                 "need --autoscaler-port",
		on + "--autoscaler-token-file=missing":                          "no such file",
		on + "--autoscaler-token-file=empty":                            "a token is required",
		on + "--autoscaler-token-file=short":                            "needs at least 16",
		on + "--autoscaler-token-file=tls":                              "it must be a file",
		on + "--autoscaler-token-file=token --autoscaler-tls-dir=wrong": "--autoscaler-tls-dir: ",
	} {
		s := newSite(t, cluster)
		s.write("token", []byte("0123456789abcdef"))
		s.write("short", []byte("0123"))
		s.write("empty", []byte("\n"))
		s.launch(strings.Fields(args)...)
		if s.exitCode() == 0 {
			t.Errorf("%s: it exited with 0", args)
		}
		s.expect(s.log(), want)
	}
}
