package deploy_test

import (
	"strings"
	"testing"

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
