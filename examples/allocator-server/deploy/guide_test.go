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
	shell := func(script string) string { return paste(t, dir, r.kubeconfig(r.plane.AdminToken), script) }
	wantText(t, shell(script), "call allocrouter."+r.namespace+".svc:443")

	server := (&installation{release: r}).deploy(read(t, filepath.Join(dir, "values.yaml")))
	shell("allocctl allocate --server-name allocrouter.allocrouter.svc --secrets-dir certs/clients/matchmaker --endpoint " + server.api)
	if got := len(eu.Allocated()); got != 1 {
		t.Errorf("the cluster gave %d servers, want 1", got)
	}
}

func TestTheNotesMakeWhatIsMissing(t *testing.T) {
	t.Parallel()
	r := newRelease(t)
	must(t, r.install(`
policies: {secretNames: [eu]}
local: {mode: allocator}
store: {secret: store, tlsSecret: store-tls}
oidc: {issuers: [{url: "https://issuer.example", tokenSecret: issuer}], audiences: [a], caSecret: issuer-ca}
autoscaler: {enabled: true}`))
	kubeconfig := r.kubeconfig(r.plane.AdminToken)
	notes, err := helm(t, kubeconfig, "get", "notes", "allocrouter", "--namespace="+r.namespace)
	must(t, err)

	dir := t.TempDir()
	for _, file := range []string{"policies/eu.yaml", "eu/tls.crt", "migration/local/tls.crt", "store-tls/ca.crt", "ca.crt", "token"} {
		write(t, filepath.Join(dir, file), []byte("yours"))
	}
	script := "STORE=redis://valkey\n"
	for line := range strings.Lines(notes) {
		if strings.HasPrefix(line, "  ") {
			script += line
		}
	}
	paste(t, dir, kubeconfig, script)
	r.pod("deployment/allocrouter", ".spec.template.spec").command() // it fails for a Secret that is not there

	notes, err = helm(t, kubeconfig, "upgrade", "allocrouter", "./chart", "--reuse-values", "--namespace="+r.namespace)
	must(t, err)
	if strings.Contains(notes, "missing") {
		t.Errorf("nothing is missing, and the notes say:\n%s", notes)
	}
}

// paste runs a script in dir, with allocctl on its PATH.
func paste(t *testing.T, dir, kubeconfig, script string) string {
	t.Helper()
	path := filepath.Dir(program(t, "allocctl")) + string(os.PathListSeparator) + os.Getenv("PATH")
	cmd := exec.Command("bash", "-euc", script)
	cmd.Dir = dir
	cmd.Env = []string{"PATH=" + path, "HOME=" + dir, "KUBECONFIG=" + kubeconfig}
	out, err := output(cmd)
	must(t, err)
	return out
}
