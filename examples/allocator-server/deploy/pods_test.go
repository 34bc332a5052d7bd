package deploy_test

import (
	"fmt"
	"net/url"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/allocatortest"
	"github.com/allocrouter/allocrouter/internal/devtools/valkeytest"
	"github.com/allocrouter/allocrouter/internal/pki"
	"github.com/allocrouter/allocrouter/internal/render"
	"github.com/allocrouter/allocrouter/internal/wire"
	"github.com/allocrouter/allocrouter/mtls"
)

// installation is a release with the Secrets that the chart expects by default.
type installation struct {
	*release
	studio
	ports []int
}

func newInstallation(t *testing.T) *installation {
	in := &installation{release: newRelease(t), studio: newStudio(pki.Spec{Name: "studio"})}
	in.plane.Apply(t,
		render.Files(in.namespace, "allocrouter-tls", map[string][]byte{"tls.crt": in.server.CertPEM, "tls.key": in.server.KeyPEM}),
		render.Files(in.namespace, "allocrouter-client-ca", map[string][]byte{"studio.crt": in.ca.CertPEM}))
	return in
}

// replica is a running pod of the server.
type replica struct {
	*pod
	*process
	api string
}

// deploy installs or upgrades the chart, with free ports on loopback, and starts a replica.
func (in *installation) deploy(values string) replica {
	t := in.t
	t.Helper()
	in.ports = freePorts(t, 3)
	in.upgrade(values)
	pod := in.pod("deployment/allocrouter", ".spec.template.spec")
	cmd := pod.command()
	if len(pod.spec.InitContainers) > 0 {
		in.startValkey()
	}
	process := start(t, cmd)
	c := pod.spec.Containers[0]
	for _, probe := range []probe{c.StartupProbe, c.ReadinessProbe, c.LivenessProbe} {
		url := "http://" + c.address(probe.HTTPGet.Port) + probe.HTTPGet.Path
		process.until(t, url, func() bool { return answersOK(url) })
	}
	api := c.address(in.field("service/allocrouter", ".spec.ports[0].targetPort"))
	return replica{pod: pod, process: process, api: api}
}

func (in *installation) upgrade(values string) {
	in.t.Helper()
	const loopback = "server: {ports: {api: %d, health: %d, admin: %d}, extraArgs: [--bind=127.0.0.1]}"
	must(in.t, in.install(fmt.Sprintf(loopback, in.ports[0], in.ports[1], in.ports[2]), values))
}

// createSecret makes one with the client certificate for a cluster.
func (in *installation) createSecret(namespace, name string, cluster *allocatortest.Cluster) {
	secret := cluster.Secret()
	secret.Namespace = namespace
	secret.Name = name
	in.plane.Apply(in.t, render.Secret(secret))
}

func newCluster(t *testing.T, name string) *allocatortest.Cluster {
	return allocatortest.New(t, name, allocatortest.WithServers(20))
}

func TestPoliciesInASecretWithAStore(t *testing.T) {
	t.Parallel()
	in := newInstallation(t)
	eu := newCluster(t, "eu")
	store := valkeytest.Start(t, valkeytest.Options{Password: "open-sesame", TLS: true})
	policies := map[string][]byte{"policy.yaml": render.Policy(eu.Policy(1, 100)), "secret.yaml": render.Secret(eu.Secret())}
	in.plane.Apply(t, render.Files(in.namespace, "allocrouter-policies", policies))
	in.createStoreSecrets(store.URL())
	const values = `
store: {secret: store, tlsSecret: store-tls, keyLifetime: 2h}
server:
  accessLog: true
  grants: [{namespace: default, client: "studio.crt/Matchmaker, Inc."}, {namespace: default, client: "studio.crt/Hub, Inc."}]
  routers: ["studio.crt/Hub, Inc."]`

	first := in.deploy(values)
	dial(t, first.api, in.credentials(in.matchmaker)).wantCluster(t, "eu", forFleet("arena"), wire.KeyHeader, "match-1")
	first.until(t, "the access log", func() bool { return strings.Contains(first.log(), `"match-1"`) })
	stranger := pki.MustIssue(in.ca, pki.Spec{Usage: pki.Client, Name: "stranger"})
	_, err := dial(t, first.api, in.credentials(stranger)).allocate(t.Context(), forFleet("arena"))
	wantError(t, err, "PermissionDenied")
	_, err = dial(t, first.api, in.credentials(in.matchmaker)).allocate(t.Context(), forFleet("arena"), wire.ViaHeader, "hub")
	wantError(t, err, "may not relay")
	hub := pki.MustIssue(in.ca, pki.Spec{Usage: pki.Client, Name: "Hub, Inc."})
	dial(t, first.api, in.credentials(hub)).wantCluster(t, "eu", forFleet("arena"), wire.ViaHeader, "hub")
	if first.spec.AutomountServiceAccountToken {
		t.Error("a pod that does not use Kubernetes has a token")
	}
	first.kill()

	// Only the store can tell the upgraded replica of the key without asking the cluster.
	calls := eu.Calls()
	second := in.deploy(values)
	dial(t, second.api, in.credentials(in.matchmaker)).wantCluster(t, "eu", forFleet("arena"), wire.KeyHeader, "match-1")
	if eu.Calls() != calls {
		t.Errorf("the repeat cost the cluster %d calls", eu.Calls()-calls)
	}
}

// createStoreSecrets moves the files that the URL names into the Secret store-tls, and puts the URL in the Secret store.
func (in *installation) createStoreSecrets(storeURL string) {
	parsed, err := url.Parse(storeURL)
	must(in.t, err)
	query := parsed.Query()
	files := map[string][]byte{}
	var parameters []string
	for _, name := range []string{"ca_file", "cert_file", "key_file"} {
		files[name] = []byte(read(in.t, query.Get(name)))
		parameters = append(parameters, name+"=/etc/allocrouter/store/"+name)
	}
	parsed.RawQuery = strings.Join(parameters, "&")
	in.plane.Apply(in.t,
		render.Files(in.namespace, "store-tls", files),
		render.Files(in.namespace, "store", map[string][]byte{"url": []byte(parsed.String())}))
}

func TestInlinePoliciesChangeWithoutARollout(t *testing.T) {
	t.Parallel()
	in := newInstallation(t)
	eu := newCluster(t, "eu")
	us := newCluster(t, "us")
	in.createSecret(in.namespace, "client.eu", eu)
	in.createSecret(in.namespace, "client.us", us)
	const values = `
tls: {mode: serverOnly}
policies:
  source: inline
  secretNames: [client.eu, client.us]
  inline:
    - metadata: {name: eu}
      spec: {priority: 1, weight: %d, connectionInfo: {namespace: default, secretName: client.eu, allocationEndpoints: [%q]}}
    - metadata: {name: us}
      spec: {priority: 2, weight: 1, connectionInfo: {namespace: default, secretName: client.us, allocationEndpoints: [%q]}}`

	server := in.deploy(fmt.Sprintf(values, 1_000_000, eu.Endpoints()[0], us.Endpoints()[0]))
	anyone := dial(t, server.api, in.credentials(nil))
	anyone.wantCluster(t, "eu", forFleet("arena"))

	in.upgrade(fmt.Sprintf(values, 0, eu.Endpoints()[0], us.Endpoints()[0]))
	server.syncVolumes()
	server.until(t, "the reload", func() bool { return strings.Contains(server.log(), "weight 1000000 to 0") })
	anyone.wantCluster(t, "us", forFleet("arena"))
	if generation := in.field("deployment/allocrouter", ".metadata.generation"); generation != "1" {
		t.Errorf("the Deployment is at generation %s", generation)
	}
}

func TestLocalAllocatorAndRouteAll(t *testing.T) {
	t.Parallel()
	in := newInstallation(t)
	here := newCluster(t, "here")
	eu := newCluster(t, "eu")
	in.createSecret(in.namespace, "allocrouter-local", here)
	in.createSecret(in.namespace, "eu", eu)
	in.kubectl("create", "configmap", "allocrouter-policies", "--from-literal=eu.yaml="+string(render.Policy(eu.Policy(1, 100))))
	common := fmt.Sprintf("tls: {mode: none}\nlocal: {mode: allocator, address: %q}\n", here.Endpoints()[0])

	server := in.deploy(common + "policies: {source: none}")
	dial(t, server.api, insecure.NewCredentials()).wantCluster(t, "local", forFleet("arena"))

	server = in.deploy(common + "policies: {source: configMap, secretNames: [eu]}\nserver: {routeAll: true}")
	dial(t, server.api, insecure.NewCredentials()).wantCluster(t, "eu", forFleet("arena"))
}

func TestEverythingThroughKubernetes(t *testing.T) {
	t.Parallel()
	in := newInstallation(t)
	here := allocatortest.New(t, "here")
	here.AddServers(1, allocatortest.GameServer{Namespace: in.games})
	in.plane.ServeAllocations(t, dial(t, here.Endpoints()[0], credentialsOf(t, here.Secret())).client)
	eu := newCluster(t, "eu")
	policy := eu.Policy(1, 100)
	policy.Namespace = in.games
	in.plane.Apply(t, render.Policy(policy))
	in.createSecret(in.games, "eu", eu)

	server := in.deploy(`
server: {defaultNamespace: $GAMES, pinNamespace: true}
policies: {source: kubernetes, namespaces: [$GAMES], secretNames: [eu]}
local: {mode: kubernetes, namespaces: [$GAMES]}`)
	matchmaker := dial(t, server.api, in.credentials(in.matchmaker))
	matchmaker.wantCluster(t, "local", forFleet("arena"))
	matchmaker.wantCluster(t, "eu", &allocationpb.AllocationRequest{MultiClusterSetting: &allocationpb.MultiClusterSetting{Enabled: true}})

	account := "--as=system:serviceaccount:" + in.namespace + ":allocrouter"
	_, err := in.plane.TryKubectl(nil, account, "get", "secrets", "--namespace="+in.games)
	wantError(t, err, "Forbidden")

	must(t, in.install("policies: {source: kubernetes, namespaces: [$GAMES]}"))
	_, err = in.plane.TryKubectl(nil, account, "get", "secrets", "--namespace="+in.games)
	wantError(t, err, "Forbidden")
}

func credentialsOf(t *testing.T, secret mtls.Secret) credentials.TransportCredentials {
	client, err := pki.Load(secret.Certificate, secret.Key)
	must(t, err)
	return studio{ca: &pki.Identity{CertPEM: secret.CA}}.credentials(client)
}

func TestReaper(t *testing.T) {
	t.Parallel()
	r := newRelease(t)
	const manifest = `
---
apiVersion: agones.dev/v1
kind: GameServer
status: {state: Allocated, nodeName: node-1}
metadata:
  namespace: %s
  name: %s
  labels: {allocrouter/attempt: a, allocrouter/orphan: "%t"}
  annotations: {agones.dev/last-allocated: %q, allocrouter/allocated-at: "2999-01-01T00:00:00Z"} # after it was made Ready`
	ago := func(d time.Duration) string { return time.Now().Add(-d).Format(time.RFC3339) }
	r.plane.Apply(t,
		fmt.Appendf(nil, manifest, r.games, "lost", true, ago(2*time.Hour)),
		fmt.Appendf(nil, manifest, r.games, "playing", false, ago(2*time.Hour)),
		fmt.Appendf(nil, manifest, r.games, "recent", true, ago(10*time.Minute)),
		fmt.Appendf(nil, manifest, r.namespace, "elsewhere", true, ago(2*time.Hour)))

	for _, step := range []struct{ values, left string }{
		{"reaper: {namespaces: [$GAMES], dryRun: true}", "lost playing recent elsewhere"},
		{"reaper: {namespaces: [$GAMES]}", "playing recent elsewhere"},
		{"reaper: {namespaces: ['*']}", "playing recent"},
	} {
		must(t, r.install("server: {enabled: false}\nreaper: {enabled: true, schedule: '@hourly', minAgeSeconds: 3600}", step.values))
		_, err := output(r.pod("cronjob/allocrouter-reaper", ".spec.jobTemplate.spec.template.spec").command())
		must(t, err)
		left := r.kubectl("get", "gameservers", "--all-namespaces", "--output=jsonpath={.items[*].metadata.name}")
		if left != step.left {
			t.Errorf("with %s the servers left are %q, want %q", step.values, left, step.left)
		}
	}
	if others := r.kubectl("get", "deployments,services", "--output=name"); others != "" {
		t.Errorf("the reaper came with %s", others)
	}

	// By default it watches, and no mark is too recent.
	must(t, r.install("server: {enabled: false}\nreaper: {enabled: true, namespaces: [$GAMES]}"))
	watcher, _ := r.startReaper()
	r.plane.Kubectl(t, "patch", "gameserver", "playing", "--namespace="+r.games, "--type=merge", `--patch={"status": {"state": "Ready"}}`)
	for _, line := range []string{"recent: deleted", "playing: cleared"} {
		watcher.until(t, line, func() bool { return strings.Contains(watcher.log(), line) })
	}
	if jobs := r.kubectl("get", "cronjobs", "--output=name"); jobs != "" {
		t.Errorf("the upgrade left %s", jobs)
	}
}
