package deploy_test

import (
	"crypto/rand"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/allocrouter/allocrouter/internal/devtools/controlplane"
	"github.com/allocrouter/allocrouter/internal/render"
)

func TestTheGuidesFirstExample(t *testing.T) {
	t.Parallel()
	need(t, "helm", "conda-forge has it as kubernetes-helm")
	plane := controlplane.Shared(t)
	r := &release{t: t, plane: plane, namespace: "guide-" + strings.ToLower(rand.Text()[:8])}
	_, script, _ := strings.Cut(read(t, "../../../docs/installing.md"), "```sh\n")
	script, _, _ = strings.Cut(script, "```")
	// There is no registry to push to and no kubelet to wait for, and a namespace cannot be deleted for the next run.
	script = strings.NewReplacer(
		"make image", "# make image",
		" --wait", "",
		"namespace allocrouter", "namespace "+r.namespace,
		"-n allocrouter", "-n "+r.namespace,
		"certs secrets", "certs secrets --namespace "+r.namespace,
	).Replace(script)

	dir := t.TempDir()
	must(t, os.CopyFS(filepath.Join(dir, "examples/allocator-server/deploy/chart"), os.DirFS("chart")))
	eu := newCluster(t, "eu")
	write(t, filepath.Join(dir, "policies/eu.yaml"), render.Policy(eu.Policy(1, 100)), render.Secret(eu.Secret()))
	path := filepath.Dir(program(t, "allocctl")) + string(os.PathListSeparator) + os.Getenv("PATH")
	shell := func(script string) string {
		cmd := exec.Command("bash", "-euc", script)
		cmd.Dir = dir
		cmd.Env = []string{"PATH=" + path, "HOME=" + dir, "KUBECONFIG=" + r.kubeconfig(r.plane.AdminToken)}
		out, err := output(cmd)
		must(t, err)
		return out
	}
	wantText(t, shell(script), "call allocrouter."+r.namespace+".svc:443")

	server := (&installation{release: r}).deploy(read(t, filepath.Join(dir, "values.yaml")))
	shell("allocctl allocate --server-name allocrouter.allocrouter.svc --secrets-dir certs/clients/matchmaker --endpoint " + server.api)
	if got := len(eu.Allocated()); got != 1 {
		t.Errorf("the cluster gave %d servers, want 1", got)
	}
}
