package main

import (
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) {
	serveClustersIfChild()
	goleak.VerifyTestMain(m)
}

// The figures depend on the machine, so this checks only that each is measured.
func TestEveryRouteIsMeasured(t *testing.T) {
	if _, err := exec.LookPath("haproxy"); err != nil {
		t.Skip("needs haproxy on the PATH; Debian has it under that name")
	}
	var out strings.Builder
	short := settings{callers: 4, runs: 1, duration: 100 * time.Millisecond, keyed: true, failover: true}
	if err := run(t.Context(), short, &out); err != nil {
		t.Fatal(err)
	}
	for _, row := range []string{
		`direct +[1-9]`, `library +[1-9]`, `server +[1-9].* MiB`, `10 clusters +[1-9]`, `HAProxy +[1-9]`,
		`10000 policies: .* 0 allocations`, `goes silent +server +\d`,
	} {
		if !regexp.MustCompile(row).MatchString(out.String()) {
			t.Errorf("nothing matches %s in:\n%s", row, &out)
		}
	}
}
