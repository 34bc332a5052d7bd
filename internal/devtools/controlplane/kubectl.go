package controlplane

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"testing"
)

// TryKubectl runs kubectl as the administrator, and returns what it printed.
func (c *Cluster) TryKubectl(input []byte, args ...string) (string, error) {
	connection := []string{
		"--kubeconfig=" + c.dir + "/kubeconfig", "--cache-dir=" + c.dir + "/cache", "--server=https://" + c.address,
		"--certificate-authority=" + c.dir + "/ca.crt", "--token=" + c.AdminToken,
	}
	cmd := exec.Command("kubectl", append(connection, args...)...)
	cmd.Stdin = bytes.NewReader(input)
	out, err := cmd.Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		err = fmt.Errorf("kubectl %s: %s", strings.Join(args, " "), exit.Stderr)
	}
	return strings.TrimSpace(string(out)), err
}

// Kubectl is TryKubectl that fails the test on an error.
func (c *Cluster) Kubectl(t testing.TB, args ...string) string {
	t.Helper()
	out, err := c.TryKubectl(nil, args...)
	if err != nil {
		t.Fatal(err)
	}
	return out
}

// Apply applies the manifests, joined as they are.
func (c *Cluster) Apply(t testing.TB, manifests ...[]byte) {
	t.Helper()
	if _, err := c.TryKubectl(bytes.Join(manifests, nil), "apply", "-f", "-"); err != nil {
		t.Fatal(err)
	}
}

// Namespace makes one that no other test uses.
func (c *Cluster) Namespace(t testing.TB, prefix string) string {
	t.Helper()
	name := prefix + "-" + strings.ToLower(rand.Text()[:8])
	c.Kubectl(t, "create", "namespace", name)
	return name
}

// ServiceAccountToken returns a token of a service account in the namespace
// allocrouter, where our manifests have theirs. It makes both if need be.
func (c *Cluster) ServiceAccountToken(t testing.TB, name string) string {
	t.Helper()
	c.Apply(t, []byte("apiVersion: v1\nkind: Namespace\nmetadata: {name: allocrouter}\n---\n"),
		fmt.Appendf(nil, "apiVersion: v1\nkind: ServiceAccount\nmetadata: {name: %s, namespace: allocrouter}\n", name))
	return c.Kubectl(t, "create", "token", "--namespace=allocrouter", name)
}
