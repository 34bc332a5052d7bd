package main

import (
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"

	"github.com/allocrouter/allocrouter/internal/devtools/controlplane"
)

// The times depend on the machine, so this checks the counts.
func TestInProcessAccountsForEveryServer(t *testing.T) {
	plane := controlplane.Shared(t)
	t.Cleanup(controlplane.Stop)
	plane.InstallGameServers(t)
	admin := plane.Config(plane.AdminToken)
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	err := clientcmd.WriteToFile(api.Config{
		Clusters:       map[string]*api.Cluster{"test": {Server: admin.Host, CertificateAuthorityData: admin.CAData}},
		AuthInfos:      map[string]*api.AuthInfo{"test": {Token: admin.BearerToken}},
		Contexts:       map[string]*api.Context{"test": {Cluster: "test", AuthInfo: "test"}},
		CurrentContext: "test",
	}, kubeconfig)
	if err != nil {
		t.Fatal(err)
	}

	var out strings.Builder
	m := parseInProcess(strings.Fields("-rate 100 -requests 20 -burst 40 -runs 1 -large 60 -rest 500ms -kubeconfig " + kubeconfig))
	if err := m.run(t.Context(), &out); err != nil {
		t.Fatal(err)
	}
	for _, row := range []string{
		`bare writes .* 0 +0\n`, `one replica .* 4 +0 +0\n`, `three replicas .* 0 +0\n`, `a router in front .* 0 +0\n`,
		`With 2 stored writes .* 20 calls were served and 0 failed, and 20 servers`, `a keyed call: .* 0 failed`, `a lookup: .* 0 failed`,
		`unchanged: true`,
	} {
		if !regexp.MustCompile(row).MatchString(out.String()) {
			t.Errorf("nothing matches %s in:\n%s", row, &out)
		}
	}
}
