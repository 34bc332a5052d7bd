package deploy_test

import (
	"strings"
	"testing"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/internal/devtools/controlplane"
	"github.com/allocrouter/allocrouter/internal/render"
)

// createFleet is not for parallel tests, because TestReaper looks at the game servers of all namespaces.
func (r *release) createFleet(n int) {
	controlplane.NewGameServers(r.t, r.plane.Config(r.plane.AdminToken), r.games).Create(controlplane.NewFleet("gs", n)...)
	r.t.Cleanup(func() { r.plane.Kubectl(r.t, "delete", "gameservers", "--all", "--namespace="+r.games) })
}

func TestInProcessFromTheChart(t *testing.T) {
	in := newInstallation(t)
	in.createFleet(2)
	account := "--as=system:serviceaccount:" + in.namespace + ":allocrouter"
	const common = "server: {defaultNamespace: $GAMES}\npolicies: {source: none}\n"
	for _, namespaces := range []string{"[$GAMES]", "['*']"} {
		server := in.deploy(common + "local: {mode: inProcess, namespaces: " + namespaces + "}")
		dial(t, server.api, in.credentials(in.matchmaker)).wantCluster(t, "local", forFleet("arena"))
		server.kill()
		for _, action := range []string{"delete gameservers", "create gameservers", "get secrets"} {
			answer, _ := in.plane.TryKubectl(nil, append(strings.Fields("auth can-i "+action), account, "--namespace="+in.games)...)
			if answer != "no" {
				t.Errorf("may it %s? %q", action, answer)
			}
		}
	}
}

func TestInProcessFromKustomize(t *testing.T) {
	in := newInstallation(t)
	in.plane.Kubectl(t, "apply", "--warnings-as-errors", "-k", "local-in-process")
	deployed := &release{t: t, plane: in.plane, namespace: "allocrouter"}
	for _, name := range []string{"allocrouter-tls", "allocrouter-client-ca"} {
		in.plane.Apply(t, render.Files(deployed.namespace, name, decodeField[map[string][]byte](in.release, "secret/"+name, ".data")))
	}
	deployed.games = "default"
	deployed.createFleet(1)

	server := deployed.startReplica()
	deployed.startValkey()
	server.awaitReady(t)
	dial(t, server.api, in.credentials(in.matchmaker)).wantCluster(t, "local", forFleet("arena"))
	reaper, _ := deployed.startReaper()
	reaper.until(t, "the watch", func() bool { return strings.Contains(reaper.log(), "watching default") })
}

// Without the store, each replica would write the key on a server of its own.
func TestInProcessReplicasGiveAKeyOneServer(t *testing.T) {
	const keys = 20
	g := &guarantees{installation: newInstallation(t)}
	g.createFleet(3 * keys)
	must(t, g.install("server: {defaultNamespace: $GAMES}\npolicies: {source: none}\nlocal: {mode: inProcess, namespaces: [$GAMES]}"))
	for range 3 {
		replica := g.startReplica()
		g.startValkey()
		replica.awaitReady(t)
		g.clients = append(g.clients, g.connect(replica, allocator.WithDefaultNamespace(g.games)))
	}
	g.sendEachKeyToAllAtOnce(keys)
	must(t, g.clients[2].Release(t.Context(), allocator.ByKey(g.games, "match-0")))

	states := g.plane.Kubectl(t, "get", "gameservers", "--namespace="+g.games, "--output=jsonpath={.items[*].status.state}")
	if strings.Count(states, "Allocated") != keys-1 || strings.Count(states, "Shutdown") != 1 {
		t.Errorf("the servers are %s", states)
	}
}
