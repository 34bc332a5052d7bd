package allocator_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/allocatortest"
	"github.com/allocrouter/allocrouter/internal/certs"
	"github.com/allocrouter/allocrouter/internal/pki"
	"github.com/allocrouter/allocrouter/internal/render"
	"github.com/allocrouter/allocrouter/mtls"
	"github.com/allocrouter/allocrouter/policy"
)

// anyName is the cluster's Secret as mtls.Dir would give it.
func anyName(c *allocatortest.Cluster) mtls.Source {
	secret := c.Secret()
	secret.Name = ""
	return mtls.Static(secret)
}

// keepAsking calls the router all through span, and fails on any error.
func (w *world) keepAsking(router *allocator.Router, span time.Duration) (last answer) {
	w.Helper()
	for end := time.Now().Add(span); time.Now().Before(end); w.pass(10 * time.Millisecond) {
		if last = w.ask(router); last.err != nil || len(last.Attempts) != 1 {
			w.Fatalf("error %v, attempts %v", last.err, last.Attempts)
		}
	}
	return last
}

func TestEditedManifestsTakeEffectTogether(t *testing.T) {
	inWorld(t, func(w *world) {
		a, b := w.pair()
		file := filepath.Join(w.TempDir(), "all.yaml")
		save := func(content []byte) {
			if err := os.WriteFile(file, content, 0o600); err != nil {
				w.Fatal(err)
			}
		}
		save(slices.Concat(render.Policy(a.Policy(0, 1)), render.Secret(a.Secret())))
		router := w.routerFrom(policy.Files(file), mtls.Manifests(file))
		w.wantServed(w.ask(router), "a", 0)

		save(slices.Concat(render.Policy(b.Policy(0, 1)), render.Secret(b.Secret())))
		w.wantServed(w.keepAsking(router, 2*time.Second), "b", 0)
		want(w, "connections to the deleted cluster", a.Connections(), 0)

		save([]byte("spec: [broken"))
		w.wantServed(w.keepAsking(router, 2*time.Second), "b", 0)
		want(w, "the status names the file", strings.Contains(router.Status().Stale, "all.yaml"), true)
		want(w, "stale logged", w.logged("configuration is stale"), 1)
	})
}

func TestCallInFlightOutlivesItsPolicy(t *testing.T) {
	inWorld(t, func(w *world) {
		a, b := w.pair()
		c := w.cluster("c")
		source := newFeed(policies(a.Policy(0, 1), b.Policy(1, 1)))
		router := w.routerFrom(source, allocatortest.Secrets(a, b, c), allocator.WithMaxPasses(1))
		a.SetDelay(time.Second)
		time.AfterFunc(100*time.Millisecond, func() { source <- policies(b.Policy(1, 1)) })
		w.wantServed(w.ask(router), "a", time.Second)

		source <- policies(a.Policy(0, 1), b.Policy(1, 1))
		w.pass(time.Second)
		a.SetFull(true)
		time.AfterFunc(100*time.Millisecond, func() { source <- policies(c.Policy(0, 1)) })
		w.wantServed(w.ask(router), "c", time.Second)
	})
}

func TestCertificateRenewal(t *testing.T) {
	inWorld(t, func(w *world) {
		a := w.cluster("a", allocatortest.WithServers(5000))
		old := a.Secret()
		source := newFeed(secrets(old))
		router := w.routerFrom(policy.Static(a.Policy(0, 1)), source)
		w.pass(time.Hour)
		renewed := a.RenewSecret()
		expiry := func(secret mtls.Secret) time.Time {
			chain, _ := certs.Parse(secret.Certificate)
			return chain[0].NotAfter
		}

		halfway := renewed
		halfway.Key = old.Key
		source <- secrets(halfway)
		a.SetDown(true) // so that only a new handshake can serve
		a.SetDown(false)
		w.pass(time.Second)
		w.keepAsking(router, time.Second)
		want(w, "problems", fmt.Sprint(router.Status().Problems),
			`[Secret "a": tls.key does not match tls.crt; its last good version stays in use]`)
		want(w, "expiry", router.Status().Clusters[0].ClientCertificateExpiry, expiry(old))

		source <- secrets(renewed)
		w.keepAsking(router, time.Second)
		want(w, "expiry", router.Status().Clusters[0].ClientCertificateExpiry, expiry(renewed))
		want(w, "problems", len(router.Status().Problems), 0)
		want(w, "connections", a.Connections(), 4)
		want(w, "keys in the log", w.logged("PRIVATE KEY"), 0)
	})
}

func TestServerCAFromEitherPlace(t *testing.T) {
	inWorld(t, func(w *world) {
		a := w.cluster("a")
		right, wrong := a.Secret().CA, pki.MustIssue(nil, pki.Spec{Name: "retired CA"}).CertPEM
		through := func(serverCA, caCrt []byte) answer {
			p, secret := a.Policy(0, 1), a.Secret()
			p.ServerCA, secret.CA = serverCA, caCrt
			return w.ask(w.routerFrom(policy.Static(p), mtls.Static(secret)))
		}
		for _, cas := range [][2][]byte{{right, nil}, {nil, right}, {wrong, right}, {right, wrong}} {
			w.wantServed(through(cas[0], cas[1]), "a", 0)
		}
		w.wantError(through(wrong, nil), allocator.ErrUnavailable, codes.Unavailable, "server certificate", "unknown authority")
		w.wantError(through(nil, nil), allocator.ErrUnavailable, codes.Unavailable, "the system's roots")
	})
}

func TestPolicyTLSSettings(t *testing.T) {
	inWorld(t, func(w *world) {
		a := w.cluster("a")
		with := func(settings policy.TLS, ca []byte) answer {
			p, secret := a.Policy(0, 1), a.Secret()
			p.TLS, p.ServerCA, secret.CA = settings, ca, nil
			return w.ask(w.routerFrom(policy.Static(p), mtls.Static(secret)))
		}
		ca := a.Secret().CA
		w.wantError(with(policy.TLS{ServerName: "other.test"}, ca), allocator.ErrUnavailable, codes.Unavailable, "not for other.test")
		w.wantServed(with(policy.TLS{ServerName: "other.test", ChainOnly: true}, ca), "a", 0)
		w.wantError(with(policy.TLS{ChainOnly: true}, nil), allocator.ErrUnavailable, codes.Unavailable, "needs a CA")
		w.wantError(with(policy.TLS{NoClientCertificate: true}, ca), allocator.ErrUnavailable, codes.Unavailable, "we sent none")
		w.wantError(with(policy.TLS{Plaintext: true}, nil), allocator.ErrUnavailable, codes.Unavailable, "not gRPC")
	})
}

func TestMissingSecretIsNamed(t *testing.T) {
	inWorld(t, func(w *world) {
		a := w.cluster("a")
		elsewhere := a.Secret()
		elsewhere.Namespace = "other"
		source := newFeed(secrets(elsewhere))
		router := w.routerFrom(policy.Static(a.Policy(0, 1)), source)
		w.wantError(w.ask(router), allocator.ErrUnavailable, codes.Unavailable, `Secret "default/a" was not found`)
		want(w, "state", router.Status().Clusters[0].State, allocator.StateMisconfigured)
		want(w, "connections", a.Connections(), 0)

		source <- secrets(a.Secret())
		w.pass(0)
		w.wantServed(w.ask(router), "a", 0)

		source <- secrets()
		w.pass(500 * time.Millisecond)
		w.wantError(w.ask(router), allocator.ErrUnavailable, codes.Unavailable, "was not found")
	})
}

func TestBadPolicyLeavesTheOthersServing(t *testing.T) {
	inWorld(t, func(w *world) {
		a, b := w.pair()
		placeholder := a.Policy(0, 1)
		placeholder.ServerCA = []byte("serverCA")
		router := w.routerFor([]policy.Policy{placeholder, b.Policy(1, 1), b.Policy(2, 1)})
		w.wantServed(w.ask(router), "b", 0)
		problems := router.Status().Problems
		if len(problems) != 2 || !strings.Contains(problems[0], "serverCa: not PEM") || !strings.Contains(problems[1], "same name") {
			w.Errorf("problems: %q", problems)
		}
	})
}

func TestNewRefusesWhatCannotWork(t *testing.T) {
	missing := filepath.Join(t.TempDir(), "missing.yaml")
	for phrase, arguments := range map[string]struct {
		policies policy.Source
		opts     []allocator.Option
	}{
		"missing.yaml":     {policies: policy.Files(missing)},
		"no usable policy": {policies: policy.Static(policy.Policy{Name: "no-target"})},
		"is nil":           {},
		"negative":         {policy.Static(), []allocator.Option{allocator.WithMaxPasses(-1)}},
		"local endpoint":   {policy.Static(), []allocator.Option{allocator.WithLocalEndpoint("https://x", policy.TLS{}, nil)}},
	} {
		_, err := allocator.New(t.Context(), arguments.policies, nil, arguments.opts...)
		if err == nil || !strings.Contains(err.Error(), phrase) {
			t.Errorf("got %v, want an error with %q", err, phrase)
		}
	}
}

func TestStaleSourceKeepsRouting(t *testing.T) {
	inWorld(t, func(w *world) {
		a := w.cluster("a")
		update := policies(a.Policy(0, 1))
		source := newFeed(update)
		router := w.routerFrom(source, allocatortest.Secrets(a))
		update.Stale = errors.New("the API server is away")
		source <- update
		w.keepAsking(router, 100*time.Millisecond)
		want(w, "stale", router.Status().Stale, "the API server is away")
	})
}
