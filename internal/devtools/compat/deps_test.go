package main

import (
	"os/exec"
	"regexp"
	"testing"
)

// optIn matches the packages that only a user who asks for them must compile.
var optIn = regexp.MustCompile(`(?m)^(sigs\.)?k8s\.io/.*|^.*(redis|redigo|rueidis|radix|valkey|oidc|jose).*`)

// optInDependencies follows imports all the way down, where the linter sees only direct ones.
func optInDependencies(t *testing.T, pkg string) []string {
	t.Helper()
	output, err := exec.Command("go", "list", "-deps", "github.com/allocrouter/allocrouter/"+pkg).CombinedOutput()
	if err != nil {
		t.Fatalf("go list: %v\n%s", err, output)
	}
	return optIn.FindAllString(string(output), -1)
}

func TestCoreCompilesNoKubernetesRedisOrOIDC(t *testing.T) {
	for _, pkg := range []string{"allocator", "allocator/server"} {
		if found := optInDependencies(t, pkg); len(found) > 0 {
			t.Errorf("%s compiles %q", pkg, found)
		}
	}
	if len(optInDependencies(t, "policy/kube")) == 0 {
		t.Error("policy/kube seems to compile no Kubernetes package, so this test would notice none")
	}
}
