package main

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/allocrouter/allocrouter/allocator/allocatortest"
)

// clusterArgs returns the flags that lead a measurement to the cluster.
func clusterArgs(t *testing.T, cluster *allocatortest.Cluster) []string {
	dir := t.TempDir()
	secret := cluster.Secret()
	for name, content := range map[string][]byte{"tls.crt": secret.Certificate, "tls.key": secret.Key, "ca.crt": secret.CA} {
		if err := os.WriteFile(filepath.Join(dir, name), content, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return []string{"-endpoint", cluster.Endpoints()[0], "-secret", dir, "-fleet", "arena"}
}

// shortTimeToServer returns a measurement that takes 128 servers: 30 for each of
// four routes, and one for each of their eight clients.
func shortTimeToServer(t *testing.T, cluster *allocatortest.Cluster, args ...string) timeToServer {
	args = append(args, clusterArgs(t, cluster)...)
	return parseTimeToServer(append(args, strings.Fields("-rate 400 -requests 20 -burst 10 -runs 1")...))
}

func TestTimeToServerMeasuresEveryRoute(t *testing.T) {
	cluster := allocatortest.New(t, "eu", allocatortest.WithServers(127), allocatortest.WithBatches(10*time.Millisecond))
	resets := filepath.Join(t.TempDir(), "resets")
	var out strings.Builder
	if err := shortTimeToServer(t, cluster, "-reset", "echo >>"+resets).run(t.Context(), &out); err != nil {
		t.Fatal(err)
	}
	const figures = `( +[\d.]+ m?s){2} +[\d.]+ +[\d.]+ m?s +`
	for _, row := range []string{
		`  direct` + figures + `0`,
		`one router` + figures + `0`,
		`three direct` + figures + `0`,
		`three routers` + figures + `1`, // the fleet is one server short
		`The first of "three routers": \S`,
	} {
		if !regexp.MustCompile(row).MatchString(out.String()) {
			t.Errorf("nothing matches %s in:\n%s", row, &out)
		}
	}
	for _, gs := range cluster.Servers() {
		if gs.Labels[takenLabel] != "true" {
			t.Errorf("%s has the labels %v, want the benchmark's", gs.Name, gs.Labels)
		}
	}
	if lines, err := os.ReadFile(resets); len(lines) != len(agonesRoutes) {
		t.Errorf("the fleet was reset %d times (%v), want once for each route", len(lines), err)
	}
}

func TestTimeToServerStopsAtAnEmptyFleet(t *testing.T) {
	err := shortTimeToServer(t, allocatortest.New(t, "eu")).run(t.Context(), t.Output())
	if err == nil || !strings.Contains(err.Error(), "direct: the first call") {
		t.Errorf("got %v, want the first call to fail", err)
	}
}

func TestTimeToServerMeasuresOnlyTheChosenRoutes(t *testing.T) {
	cluster := allocatortest.New(t, "eu", allocatortest.WithServers(127))
	if err := shortTimeToServer(t, cluster, "-routes", "three routers,direct").run(t.Context(), t.Output()); err != nil {
		t.Fatal(err)
	}
	if got := len(cluster.Allocated()); got != 64 {
		t.Errorf("%d servers were taken, want 30 for each route and one for each client", got)
	}
}

func TestTimeToServerStartsTheOutageBetweenConnectingAndTiming(t *testing.T) {
	cluster := allocatortest.New(t, "eu", allocatortest.WithServers(127))
	err := shortTimeToServer(t, cluster, "-outage", "echo no such cluster; false").run(t.Context(), t.Output())
	if err == nil || !strings.Contains(err.Error(), "direct: -outage: exit status 1: no such cluster") {
		t.Errorf("got %v, want the command's failure", err)
	}
	if got := len(cluster.Allocated()); got != 1 {
		t.Errorf("%d servers were taken before the outage, want only the first call's", got)
	}
}
