package kube_test

import (
	"testing"
	"time"

	"github.com/allocrouter/allocrouter/internal/devtools/controlplane"
)

const (
	deploy = "../../examples/allocator-server/deploy"
	// patience only ends a test that has already failed.
	patience = time.Minute
)

func TestMain(m *testing.M) { controlplane.Main(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
