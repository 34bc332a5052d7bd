package kube_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/allocrouter/allocrouter/internal/certs"
	"github.com/allocrouter/allocrouter/internal/devtools/controlplane"
	"github.com/allocrouter/allocrouter/internal/render"
	"github.com/allocrouter/allocrouter/mtls"
)

const ourNamespace = "apiVersion: v1\nkind: Namespace\nmetadata: {name: allocrouter}\n"

func TestUnderOurRBAC(t *testing.T) {
	c := controlplane.Shared(t)
	c.Apply(t, []byte(ourNamespace+"---\napiVersion: v1\nkind: ServiceAccount\nmetadata: {name: allocrouter, namespace: allocrouter}"))
	c.Kubectl(t, "apply", "-f", deploy+"/kubernetes/component/rbac.yaml")
	eu, us := remote("default", "eu", "allocator-client"), remote("default", "us", "not-granted")
	granted := mint("default", "allocator-client")
	c.Apply(t, render.Policy(eu), render.Policy(us),
		render.Secret(granted), render.Secret(mint("default", "not-granted")), render.Secret(mint("default", "unnamed")))
	account := c.Config(c.Kubectl(t, "create", "token", "-n", "allocrouter", "allocrouter"))

	policySource, secretSource := sources(t, account, "default")
	policies, secrets := watch(t, policySource), watch(t, secretSource)
	policies.until(t, "the policies", exactly(eu, us))
	got := secrets.next(t)
	if !reflect.DeepEqual(got.Secrets, []mtls.Secret{granted}) || len(got.Problems) != 1 || got.Stale != nil {
		t.Fatalf("got %+v", got)
	}
	wantError(t, got.Problems[0], `grant list and watch on secrets named "not-granted" in namespace "default"`)
	forbidden, ok := errors.AsType[*certs.SecretError](got.Problems[0])
	if !ok || forbidden.Namespace != "default" || forbidden.Name != "not-granted" || !apierrors.IsForbidden(forbidden) {
		t.Errorf("the problem does not say which Secret is forbidden: %#v", got.Problems[0])
	}

	granted = mint("default", "allocator-client")
	c.Apply(t, render.Secret(granted))
	c.Kubectl(t, "delete", "-n", "default", "gameserverallocationpolicy", "us")
	policies.until(t, "the deletion", exactly(eu))
	secrets.until(t, "the renewal", exactSecrets(granted))

	asked := secretsAskedFor(t, c, "system:serviceaccount:allocrouter:allocrouter")
	if !slices.Equal(asked, []string{"allocator-client", "not-granted"}) {
		t.Errorf("the audit log has requests for the Secrets %q", asked)
	}
	wantStartError(t, account, nil, "grant list and watch on gameserverallocationpolicies", "ClusterRole")
	wantStartError(t, account, []string{"default", "other"}, "grant list and watch", `in namespace "other"`)
}

// secretsAskedFor has "" for a request that named no Secret.
func secretsAskedFor(t *testing.T, c *controlplane.Cluster, user string) []string {
	t.Helper()
	log, err := os.ReadFile(c.AuditLog())
	must(t, err)
	names := map[string]bool{}
	for line := range bytes.Lines(log[:bytes.LastIndexByte(log, '\n')+1]) {
		var event struct {
			User      struct{ Username string }
			ObjectRef struct{ Name string }
		}
		must(t, json.Unmarshal(line, &event))
		if event.User.Username == user {
			names[event.ObjectRef.Name] = true
		}
	}
	return slices.Sorted(maps.Keys(names))
}

func TestEveryKustomizationIsAccepted(t *testing.T) {
	c := controlplane.Shared(t)
	// A dry run needs the namespace to exist.
	c.Apply(t, []byte(ourNamespace))
	must(t, filepath.WalkDir(deploy, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Name() == "kustomization.yaml" && filepath.Base(filepath.Dir(path)) != "component" {
			if out := c.Kubectl(t, "apply", "--dry-run=server", "--warnings-as-errors", "-k", filepath.Dir(path)); out == "" {
				t.Errorf("%s makes nothing", path)
			}
		}
		return err
	}))

	combined := t.TempDir()
	must(t, os.CopyFS(filepath.Join(combined, "deploy"), os.DirFS(deploy)))
	const kustomization = "resources: [deploy/aws]\ncomponents: [deploy/kubernetes/component]"
	must(t, os.WriteFile(filepath.Join(combined, "kustomization.yaml"), []byte(kustomization), 0o600))
	for folder, balanced := range map[string]bool{deploy + "/kubernetes": false, combined: true} {
		out := c.Kubectl(t, "kustomize", folder)
		switched := strings.Contains(out, "name: KUBERNETES\n") && !strings.Contains(out, "name: POLICIES")
		if !switched || strings.Contains(out, "type: LoadBalancer") != balanced {
			t.Errorf("%s does not switch the server to --kubernetes, and change nothing else:\n%s", folder, out)
		}
	}
}
