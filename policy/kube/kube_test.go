package kube_test

import (
	"bytes"
	"context"
	"io"
	"net"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"github.com/allocrouter/allocrouter/internal/devtools/controlplane"
	"github.com/allocrouter/allocrouter/internal/pki"
	"github.com/allocrouter/allocrouter/internal/render"
	"github.com/allocrouter/allocrouter/mtls"
	"github.com/allocrouter/allocrouter/policy"
	"github.com/allocrouter/allocrouter/policy/kube"
)

type source[U any] interface {
	Watch(context.Context, func(U)) error
}

type arrival[U any] struct {
	update U
	at     time.Time
}

type updates[U any] chan arrival[U]

func watch[U any](t *testing.T, s source[U]) updates[U] {
	arrivals := make(updates[U], 1000)
	var done sync.WaitGroup
	t.Cleanup(done.Wait)
	done.Go(func() {
		defer close(arrivals)
		if err := s.Watch(t.Context(), func(u U) { arrivals <- arrival[U]{u, time.Now()} }); err != nil {
			t.Error(err)
		}
	})
	return arrivals
}

func (arrivals updates[U]) until(t *testing.T, what string, holds func(U) bool) arrival[U] {
	t.Helper()
	var last arrival[U]
	for timeout, open := time.After(patience), true; open; {
		select {
		case last, open = <-arrivals:
			if open && holds(last.update) {
				return last
			}
		case <-timeout:
			open = false
		}
	}
	t.Fatalf("never saw %s; the last update was %+v", what, last.update)
	return last
}

func (arrivals updates[U]) next(t *testing.T) U {
	t.Helper()
	return arrivals.until(t, "an update", func(U) bool { return true }).update
}

func sources(t *testing.T, config *rest.Config, namespaces ...string) (policy.Source, mtls.Source) {
	t.Helper()
	policies, secrets, err := kube.Sources(config, namespaces...)
	must(t, err)
	return policies, secrets
}

func remote(namespace, name, secret string) policy.Policy {
	return policy.Policy{
		Namespace: namespace, Name: name, Priority: 1, Weight: 100,
		Endpoints: []string{name + ".example.com"}, TargetNamespace: "games", SecretName: secret,
	}
}

func mint(namespace, name string) mtls.Secret {
	id := pki.MustIssue(nil, pki.Spec{Usage: pki.Client, Name: name})
	return mtls.Secret{Namespace: namespace, Name: name, Certificate: id.CertPEM, Key: id.KeyPEM, CA: id.CertPEM}
}

func exactly(want ...policy.Policy) func(policy.Update) bool {
	return func(u policy.Update) bool { return reflect.DeepEqual(u, policy.Update{Policies: want}) }
}

func exactSecrets(want ...mtls.Secret) func(mtls.Update) bool {
	return func(u mtls.Update) bool { return reflect.DeepEqual(u, mtls.Update{Secrets: want}) }
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got %v, want an error with %q", err, part)
		}
	}
}

// wantStartError checks that neither source starts.
func wantStartError(t *testing.T, config *rest.Config, namespaces []string, parts ...string) {
	t.Helper()
	policies, secrets := sources(t, config, namespaces...)
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	wantError(t, policies.Watch(ctx, func(policy.Update) { cancel() }), parts...)
	wantError(t, secrets.Watch(ctx, func(mtls.Update) { cancel() }), parts...)
}

func TestBadArguments(t *testing.T) {
	_, _, err := kube.Sources(nil)
	wantError(t, err, "nil")
	for _, namespace := range []string{"", "a,b", "../x"} {
		_, _, err = kube.Sources(&rest.Config{}, namespace)
		wantError(t, err, "is not a namespace")
	}
}

func TestEachSourceStartsAloneAndWhole(t *testing.T) {
	c := controlplane.Shared(t)
	a, b := c.Namespace(t, "a"), c.Namespace(t, "b")
	full := remote(a, "eu", "client")
	full.Labels, full.ClusterName, full.ServerCA = map[string]string{"region": "eu"}, "europe", mint("", "ca").CA
	full.TLS = policy.TLS{ServerName: "allocator", ChainOnly: true}
	full.Steering = policy.Steering{RampUp: 5 * time.Minute, MaxShare: 0.05, MaxLatency: 2 * time.Second}
	want := []policy.Policy{full, remote(a, "us", "absent"), remote(b, "asia", "client")}
	inA, inB := mint(a, "client"), mint(b, "client")
	c.Apply(t, render.Policy(want[2]), render.Policy(want[1]), render.Policy(want[0]),
		render.Secret(inB), render.Secret(inA), render.Secret(mint(a, "unnamed")))

	policies, _ := sources(t, c.Config(c.AdminToken), b, a, b)
	if got := watch(t, policies).next(t); !exactly(want...)(got) {
		t.Errorf("first policies: %+v", got)
	}
	_, secrets := sources(t, c.Config(c.AdminToken), b, a)
	if got := watch(t, secrets).next(t); !exactSecrets(inA, inB)(got) {
		t.Errorf("first Secrets: %+v", got)
	}
	everywhere, _ := sources(t, c.Config(c.AdminToken))
	got := watch(t, everywhere).next(t)
	got.Policies = slices.DeleteFunc(got.Policies, func(p policy.Policy) bool { return p.Namespace != a && p.Namespace != b })
	if !reflect.DeepEqual(got.Policies, want) {
		t.Errorf("in all namespaces: %+v", got)
	}
}

func TestChangesArrive(t *testing.T) {
	c := controlplane.Shared(t)
	ns := c.Namespace(t, "changes")
	policySource, secretSource := sources(t, c.Config(c.AdminToken), ns)
	secrets, policies := watch(t, secretSource), watch(t, policySource)
	policies.until(t, "no policies", exactly())
	secrets.until(t, "no Secrets", exactSecrets())
	var began time.Time
	took := func(what string, at time.Time) { t.Logf("%s: %v from starting kubectl", what, at.Sub(began)) }

	eu, first := remote(ns, "eu", "first"), mint(ns, "first")
	began = time.Now()
	c.Apply(t, render.Policy(eu))
	took("apply of a policy", policies.until(t, "the policy", exactly(eu)).at)
	began = time.Now()
	c.Apply(t, render.Secret(first))
	took("apply of a Secret", secrets.until(t, "the Secret", exactSecrets(first)).at)
	first = mint(ns, "first")
	c.Apply(t, render.Secret(first))
	secrets.until(t, "the renewal", exactSecrets(first))

	second := mint(ns, "second")
	eu.SecretName = "second"
	c.Apply(t, render.Secret(second), render.Policy(eu))
	policies.until(t, "the new secretName", exactly(eu))
	secrets.until(t, "the old Secret being let go", exactSecrets(second))

	began = time.Now()
	c.Kubectl(t, "delete", "-n", ns, "secret", "second")
	took("delete of a Secret", secrets.until(t, "no Secrets", exactSecrets()).at)
	began = time.Now()
	c.Kubectl(t, "delete", "-n", ns, "gameserverallocationpolicy", "eu")
	took("delete of a policy", policies.until(t, "no policies", exactly()).at)
}

func TestBadPolicyKeepsItsLastGoodVersion(t *testing.T) {
	c := controlplane.Shared(t)
	ns := c.Namespace(t, "bad")
	eu, placeholder := remote(ns, "eu", ""), remote(ns, "us", "")
	placeholder.ServerCA = []byte("serverCA")
	c.Apply(t, render.Policy(eu), render.Policy(placeholder))
	source, _ := sources(t, c.Config(c.AdminToken), ns)
	policies := watch(t, source)
	policies.next(t)

	c.Kubectl(t, "annotate", "-n", ns, "gameserverallocationpolicy", "eu", "allocrouter/plaintxt=true")
	got := policies.next(t)
	if !reflect.DeepEqual(got.Policies, []policy.Policy{eu}) || len(got.Problems) != 2 || got.Stale != nil {
		t.Fatalf("got %+v", got)
	}
	wantError(t, got.Problems[0], `policy "eu"`, `did you mean "allocrouter/plaintext"`, "last good version")
	wantError(t, got.Problems[1], `policy "us"`, "serverCa: not PEM")
}

func TestAPIServerRestart(t *testing.T) {
	c := controlplane.Shared(t)
	ns := c.Namespace(t, "restart")
	eu, us, secret := remote(ns, "eu", "client"), remote(ns, "us", "client"), mint(ns, "client")
	c.Apply(t, render.Policy(eu), render.Secret(secret))
	policySource, secretSource := sources(t, c.Config(c.AdminToken), ns)
	policies, secrets := watch(t, policySource), watch(t, secretSource)
	policies.until(t, "the policy", exactly(eu))
	secrets.until(t, "the Secret", exactSecrets(secret))

	began := time.Now()
	c.StopAPIServer()
	if got := policies.next(t); got.Stale == nil || !reflect.DeepEqual(got.Policies, []policy.Policy{eu}) {
		t.Errorf("policies while away: %+v", got)
	}
	t.Logf("stale after %v", time.Since(began))
	if got := secrets.next(t); got.Stale == nil || !reflect.DeepEqual(got.Secrets, []mtls.Secret{secret}) {
		t.Errorf("Secrets while away: %+v", got)
	}

	must(t, c.StartAPIServer())
	began = time.Now()
	t.Logf("current %v after the API server was ready", policies.until(t, "the return", exactly(eu)).at.Sub(began))
	secret = mint(ns, "client")
	c.Apply(t, render.Policy(us), render.Secret(secret))
	policies.until(t, "a new policy", exactly(eu, us))
	secrets.until(t, "a renewal", exactSecrets(secret))
}

// lossyConn drops what it is sent while the flag is set, and stays open.
type lossyConn struct {
	net.Conn
	silent *atomic.Bool
}

func (c lossyConn) Read(p []byte) (int, error) {
	for {
		if n, err := c.Conn.Read(p); err != nil || !c.silent.Load() {
			return n, err
		}
	}
}

func TestSilentAPIServerIsStaleAndCaughtUpWith(t *testing.T) {
	c := controlplane.Shared(t)
	ns := c.Namespace(t, "silent")
	eu, us := remote(ns, "eu", ""), remote(ns, "us", "")
	c.Apply(t, render.Policy(eu))
	var silent atomic.Bool
	config := c.Config(c.AdminToken)
	config.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		return lossyConn{conn, &silent}, err
	}
	source, _ := sources(t, config, ns)
	policies := watch(t, source)
	policies.until(t, "the policy", exactly(eu))

	began := time.Now()
	silent.Store(true)
	c.Apply(t, render.Policy(us))
	c.Kubectl(t, "delete", "-n", ns, "gameserverallocationpolicy", "eu")
	got := policies.next(t)
	t.Logf("stale after %v", time.Since(began))
	wantError(t, got.Stale, "no answer")
	if !reflect.DeepEqual(got.Policies, []policy.Policy{eu}) {
		t.Errorf("policies while silent: %+v", got)
	}

	began = time.Now()
	silent.Store(false)
	t.Logf("caught up after %v", policies.until(t, "the missed changes", exactly(us)).at.Sub(began))
}

func TestMissingDefinition(t *testing.T) {
	c := controlplane.Shared(t)
	c.Kubectl(t, "delete", "-k", deploy+"/crd")
	defer func() { must(t, c.InstallPolicyDefinition()) }()
	must(t, c.Await(controlplane.PoliciesPath, http.StatusNotFound))
	wantStartError(t, c.Config(c.AdminToken), nil, "install Agones", "deploy/crd")
}

func TestWrongCredentials(t *testing.T) {
	wantStartError(t, controlplane.Shared(t).Config("expired"), nil, "does not accept our credentials")
}

// A real API server prunes unknown fields, so a newer Agones is played by a transport.
func TestUnknownFieldsAreIgnored(t *testing.T) {
	c := controlplane.Shared(t)
	ns := c.Namespace(t, "newer")
	eu := remote(ns, "eu", "")
	c.Apply(t, render.Policy(eu))
	config := c.Config(c.AdminToken)
	var added atomic.Bool
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(request *http.Request) (*http.Response, error) {
			response, err := next.RoundTrip(request)
			if err == nil && !request.URL.Query().Has("watch") {
				defer response.Body.Close()
				body, _ := io.ReadAll(response.Body)
				newer := bytes.ReplaceAll(body, []byte(`"spec":{`), []byte(`"spec":{"drain":{"after":5},`))
				added.CompareAndSwap(false, len(newer) > len(body))
				response.Body = io.NopCloser(bytes.NewReader(newer))
			}
			return response, err
		})
	})
	source, _ := sources(t, config, ns)
	if got := watch(t, source).next(t); !exactly(eu)(got) || !added.Load() {
		t.Errorf("got %+v; the field was added: %v", got, added.Load())
	}
}

type roundTripper func(*http.Request) (*http.Response, error)

func (r roundTripper) RoundTrip(request *http.Request) (*http.Response, error) { return r(request) }
