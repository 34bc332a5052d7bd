package cli_test

import (
	"crypto/tls"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	"github.com/allocrouter/allocrouter/allocator/allocatortest"
	"github.com/allocrouter/allocrouter/internal/certs"
	"github.com/allocrouter/allocrouter/internal/pki"
	"github.com/allocrouter/allocrouter/internal/render"
	"github.com/allocrouter/allocrouter/mtls"
	"github.com/allocrouter/allocrouter/policy"
)

func listen(t *testing.T) net.Listener {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	return listener
}

func serveGRPC(t *testing.T, own, clients *pki.Identity) string {
	t.Helper()
	trusted, _ := certs.Parse(clients.CertPEM)
	listener, server := listen(t), grpc.NewServer(grpc.Creds(credentials.NewTLS(&tls.Config{
		Certificates: []tls.Certificate{*own.TLS}, ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: certs.Pool(trusted),
	})))
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return listener.Addr().String()
}

func serveHTTP(t *testing.T, own *pki.Identity) string {
	t.Helper()
	server := httptest.NewUnstartedServer(http.NotFoundHandler())
	server.Config.ErrorLog = slog.NewLogLogger(slog.DiscardHandler, slog.LevelError)
	if own == nil {
		server.Start()
	} else {
		server.TLS, server.EnableHTTP2 = &tls.Config{Certificates: []tls.Certificate{*own.TLS}}, true
		server.StartTLS()
	}
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

func TestCheckTellsFaultsApart(t *testing.T) {
	ca, stranger := pki.MustIssue(nil, pki.Spec{Name: "ca"}), pki.MustIssue(nil, pki.Spec{Name: "stranger"})
	year, week, past := time.Time{}, time.Now().AddDate(0, 0, 7), time.Now().Add(-time.Hour)
	server := func(issuer *pki.Identity, notAfter time.Time, hosts ...string) *pki.Identity {
		return pki.MustIssue(issuer, pki.Spec{Usage: pki.Server, Name: "server", Hosts: hosts, NotAfter: notAfter})
	}
	client := func(issuer *pki.Identity, notAfter time.Time) *pki.Identity {
		return pki.MustIssue(issuer, pki.Spec{Usage: pki.Client, Name: "client", NotAfter: notAfter})
	}
	const ip = "127.0.0.1"
	us, good := client(ca, year), serveGRPC(t, server(ca, year, ip), ca)
	down := allocatortest.New(t, "down")
	down.SetDown(true)
	tests := map[string]struct {
		endpoint    string
		client      *pki.Identity
		stage, want string
	}{
		"good":            {good, us, "", ""},
		"closed":          {down.Endpoints()[0], us, "connect", "refused"},
		"silent":          {listen(t).Addr().String(), us, "connect", "stayed silent"},
		"plain":           {serveHTTP(t, nil), us, "not gRPC", "plain HTTP"},
		"rest":            {serveHTTP(t, server(ca, year, ip)), us, "not gRPC", "REST-only"},
		"unknown-ca":      {serveGRPC(t, server(stranger, year, ip), ca), us, "server certificate", "unknown authority"},
		"wrong-name":      {serveGRPC(t, server(ca, year, "eu.test"), ca), us, "server certificate", "valid for eu.test"},
		"no-name":         {serveGRPC(t, server(ca, year), ca), us, "server certificate", "no names"},
		"theirs-expired":  {serveGRPC(t, server(ca, past, ip), ca), us, "server certificate", "expired"},
		"theirs-expiring": {serveGRPC(t, server(ca, week, ip), ca), us, "", "the server's certificate expires on"},
		"ours-expired":    {good, client(ca, past), "our certificate rejected", "our certificate expired on"},
		"ours-expiring":   {good, client(ca, week), "", "our certificate expires on"},
		"rejected":        {good, client(stranger, year), "our certificate rejected", "CN=stranger"},
		"mismatch":        {good, &pki.Identity{CertPEM: us.CertPEM, KeyPEM: ca.KeyPEM}, "credentials", "does not match"},
		"no-secret":       {good, nil, "credentials", `"default/no-secret" was not found`},
	}
	enter(t)
	for name, test := range tests {
		p := policy.Policy{Name: name, Weight: 1, Endpoints: []string{test.endpoint}, TargetNamespace: "games", SecretName: name}
		write(t, "p/"+name+".yaml", render.Policy(p))
		if test.client != nil {
			secret := mtls.Secret{Name: name, Certificate: test.client.CertPEM, Key: test.client.KeyPEM, CA: ca.CertPEM}
			write(t, "p/"+name+"-secret.yaml", render.Secret(secret))
		}
	}
	report := decode[struct {
		Endpoints []struct {
			Policy   string
			Fault    struct{ Stage, Cause, Fix string }
			Warnings []string
		}
	}](t, ctl(t, "check --policies p -o json", 1))
	if len(report.Endpoints) != len(tests) {
		t.Fatalf("%d endpoints were checked, want %d", len(report.Endpoints), len(tests))
	}
	for _, got := range report.Endpoints {
		test := tests[strings.TrimPrefix(got.Policy, "default/")]
		text := got.Fault.Cause + got.Fault.Fix + strings.Join(got.Warnings, "")
		saysIt := strings.Contains(text, test.want) && (text == "") == (test.want == "")
		hasFixIfFaulty := (got.Fault.Fix == "") == (test.stage == "")
		if got.Fault.Stage != test.stage || !saysIt || !hasFixIfFaulty {
			t.Errorf("got %+v, want stage %q and %q", got, test.stage, test.want)
		}
	}

	// With --endpoint the advice names flags, and following it works.
	write(t, "s/tls.crt", us.CertPEM)
	write(t, "s/tls.key", us.KeyPEM)
	write(t, "s/ca.crt", ca.CertPEM)
	direct := func(name string) string { return "check --secrets-dir s --endpoint " + tests[name].endpoint }
	ctl(t, direct("wrong-name"), 1, "with --server-name")
	ctl(t, direct("wrong-name")+" --server-name eu.test", 0)
	ctl(t, direct("no-name"), 1, "give --chain-only")
	ctl(t, direct("no-name")+" --chain-only", 0)
	ctl(t, direct("unknown-ca"), 1, "in --cacert")
	ctl(t, "check --cacert s/ca.crt --endpoint "+good, 1, "give --cert and --key")
	ctl(t, "check --cacert s/ca.crt --cert s/tls.crt --key s/tls.key --endpoint "+good, 0)
}

func TestCheckWarnsOfACAThatExpiresFirst(t *testing.T) {
	ca := pki.MustIssue(nil, pki.Spec{Name: "ca", NotAfter: time.Now().AddDate(0, 0, 7)})
	us := pki.MustIssue(ca, pki.Spec{Usage: pki.Client, Name: "client"})
	endpoint := serveGRPC(t, pki.MustIssue(ca, pki.Spec{Usage: pki.Server, Name: "server", Hosts: []string{"127.0.0.1"}}), ca)
	enter(t)
	write(t, "s/tls.crt", us.CertPEM)
	write(t, "s/tls.key", us.KeyPEM)
	write(t, "s/ca.crt", ca.CertPEM)
	ctl(t, "check --secrets-dir s --endpoint "+endpoint, 0, "the server's CA expires on", "warnings: 1")
	ctl(t, "check --strict --warn-days 3 --secrets-dir s --endpoint "+endpoint, 0)
}

func TestCheckJudgesThePolicies(t *testing.T) {
	eu := allocatortest.New(t, "eu", allocatortest.WithEndpoints(2))
	enter(t, eu)
	ctl(t, "check --strict --policies p.yaml", 0, "passed: 2, failed: 0, warnings: 0")

	twin := eu.Policy(0, 100)
	twin.Name = "twin"
	write(t, "more.yaml", render.Policy(twin))
	ctl(t, "check --policies p.yaml,more.yaml", 0, `can never be chosen: it is merged into policy "eu"`)
	ctl(t, "check --strict --policies p.yaml,more.yaml", 1)

	twin.Labels = map[string]string{"mode": "ranked"} // now a policy selector can pick it
	write(t, "more.yaml", render.Policy(twin))
	ctl(t, "check --strict --policies p.yaml,more.yaml", 0)

	write(t, "more.yaml", render.Policy(policy.Policy{Name: "here", Weight: 1, TargetNamespace: "games"}))
	ctl(t, "check --policies p.yaml,more.yaml", 0, "skip  default/here")
	write(t, "more.yaml", render.Policy(policy.Policy{Name: "bad"}))
	ctl(t, "check --policies p.yaml,more.yaml", 1, `FAIL  more.yaml:`, "passed: 2, failed: 1")
	write(t, "more.yaml")
	ctl(t, "check --policies more.yaml", 1, "no GameServerAllocationPolicy")
	if eu.Calls() != 0 {
		t.Errorf("check made %d allocation calls", eu.Calls())
	}
}

func TestCheckTellsDrainedFromDead(t *testing.T) {
	eu, us := allocatortest.New(t, "eu"), allocatortest.New(t, "us")
	enter(t)
	weigh := func(euWeight, usWeight int64) {
		write(t, "p.yaml",
			render.Policy(eu.Policy(1, euWeight)), render.Secret(eu.Secret()), render.Policy(us.Policy(1, usWeight)), render.Secret(us.Secret()))
	}
	const check = "check --strict --policies p.yaml"
	weigh(0, 0)
	ctl(t, check, 1, "can never be chosen: its weight is 0")
	weigh(0, 100)
	ctl(t, check, 0, "drain default/eu", "and it answers", "passed: 1, failed: 0, warnings: 0, drained: 1")
	eu.SetDown(true)
	ctl(t, check, 0, "drain default/eu", "and it cannot be reached", "refused")
	ctl(t, check+" -o json", 0, `"result": "drained"`, `"stage": "connect"`)
	weigh(100, 100)
	ctl(t, check, 1, "FAIL  default/eu")
}

func TestCheckAPlaintextEndpoint(t *testing.T) {
	listener, server := listen(t), grpc.NewServer()
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()
	ctl(t, "check --strict --plaintext --endpoint "+listener.Addr().String(), 0, "passed: 1")
}
