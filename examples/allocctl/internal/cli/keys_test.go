package cli_test

import (
	"context"
	"io"
	"log/slog"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/allocatortest"
	"github.com/allocrouter/allocrouter/allocator/redisstore"
	"github.com/allocrouter/allocrouter/allocator/server"
	"github.com/allocrouter/allocrouter/examples/allocctl/internal/cli"
	"github.com/allocrouter/allocrouter/internal/devtools/valkeytest"
	"github.com/allocrouter/allocrouter/internal/pki"
	"github.com/allocrouter/allocrouter/mtls"
	"github.com/allocrouter/allocrouter/policy"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// serve runs an allocator server for p.yaml, and returns the flags that call it as studio.crt/matchmaker.
func serve(t *testing.T, opts ...allocator.Option) string {
	t.Helper()
	return " --endpoint " + serveWith(t, opts) + " --secrets-dir client"
}

// serveWith returns the server's address. One with options of its own also lets in callers who have no certificate.
func serveWith(t *testing.T, opts []allocator.Option, serverOpts ...server.Option) string {
	t.Helper()
	ca := pki.MustIssue(nil, pki.Spec{Name: "studio"})
	for dir, spec := range map[string]pki.Spec{
		"server": {Usage: pki.Server, Hosts: []string{"127.0.0.1"}},
		"client": {Usage: pki.Client, Name: "matchmaker"},
	} {
		id := pki.MustIssue(ca, spec)
		write(t, dir+"/tls.crt", id.CertPEM)
		write(t, dir+"/tls.key", id.KeyPEM)
		write(t, dir+"/ca.crt", ca.CertPEM)
	}
	write(t, "client-ca/studio.crt", ca.CertPEM)
	quiet := slog.New(slog.DiscardHandler)
	trust, err := mtls.NewServer(mtls.ServerConfig{
		Dir: "server", ClientCADir: "client-ca", OptionalCertificate: len(serverOpts) > 0, Logger: quiet,
	})
	must(t, err)
	t.Cleanup(trust.Close)
	router, err := allocator.New(t.Context(), policy.Files("p.yaml"), mtls.Manifests("p.yaml"), append(opts, allocator.WithLogger(quiet))...)
	must(t, err)
	t.Cleanup(func() { router.Close() })
	api, err := server.New(router, append(serverOpts, server.WithTLS(trust), server.WithLogger(quiet))...)
	must(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	served := make(chan error)
	go func() { served <- api.Serve(t.Context(), server.Listeners{GRPC: listener}) }()
	t.Cleanup(func() { must(t, <-served) })
	return listener.Addr().String()
}

func testFindAndRelease(t *testing.T, eu *allocatortest.Cluster, at string) {
	t.Helper()
	ctl(t, "find eu/m1"+at, 9, "the key has no game server")
	for range 2 {
		ctl(t, "allocate --idempotency-key eu/m1"+at, 0, "eu-1")
	}
	ctl(t, "find eu/m1"+at, 0, "server     eu-1", "cluster    eu", "namespace  default")
	ctl(t, "find eu/m1 -o json"+at, 0, `"result": "found"`, `"gameServerName": "eu-1"`)
	ctl(t, "release eu/m1 -n other"+at, 9)
	ctl(t, "release eu/m1"+at, 0, "released")
	ctl(t, "release eu/m1 -o json"+at, 9, `"result": "not_found"`)
	if taken := eu.Allocated(); len(taken) != 1 || taken[0].Labels["allocrouter/orphan"] != "true" {
		t.Errorf("the cluster has %v, want one marked server", taken)
	}

	write(t, "room.json", []byte(`{"selectors":[{"gameServerState":"ALLOCATED"},{}]}`))
	ctl(t, "allocate -f room.json --idempotency-key room"+at, 0)
	ctl(t, "release room"+at, 10, "may host other matches", "fix:")
}

func TestFindAndReleaseAtAnEndpoint(t *testing.T) {
	eu := allocatortest.New(t, "eu", allocatortest.WithServers(5))
	enter(t, eu)
	t.Setenv("ALLOCCTL_STORE", "is not for an endpoint")
	at := serve(t)
	testFindAndRelease(t, eu, at)
	ctl(t, "find m1 --secrets-dir eu --endpoint "+eu.Endpoints()[0], 4, "Agones' own allocator")
	ctl(t, "find m1"+at+" --secrets-dir eu", 4, "stage:")
}

func TestFindAndReleaseThroughAStore(t *testing.T) {
	t.Setenv("ALLOCCTL_STORE", valkeytest.Start(t, valkeytest.Options{Password: "hunter2"}).URL())
	eu := allocatortest.New(t, "eu", allocatortest.WithServers(5))
	enter(t, eu)
	testFindAndRelease(t, eu, " --policies p.yaml")
}

func TestTheStoreHasTheKeysOfAServersClients(t *testing.T) {
	url := valkeytest.Start(t, valkeytest.Options{}).URL()
	store, err := redisstore.Open(t.Context(), url)
	must(t, err)
	t.Cleanup(func() { store.Close() })
	enter(t, allocatortest.New(t, "eu", allocatortest.WithServers(5)))
	at := serve(t, allocator.WithStore(store))
	ctl(t, "allocate --idempotency-key m1"+at, 0, "eu-1")

	stored := " m1 --policies p.yaml --store " + url
	ctl(t, "find"+stored, 9)
	ctl(t, "find"+stored+" --client studio.crt/matchmaker", 0, "eu-1")
	ctl(t, "release"+stored+" --client studio.crt/matchmaker", 0)
	ctl(t, "allocate --idempotency-key m1"+at, 0, "eu-2")
}

func TestAStoresPasswordIsNeverShown(t *testing.T) {
	url := "redis://:wr0ng@" + valkeytest.Start(t, valkeytest.Options{Password: "hunter2"}).Addr()
	enter(t, allocatortest.New(t, "eu"))
	t.Setenv("ALLOCCTL_STORE", url)
	for line, want := range map[string]string{
		"find m1 --policies p.yaml":                  "WRONGPASS",
		"allocate --policies p.yaml --store x" + url: "must start with redis://, rediss://",
		"allocate --policies p.yaml " + url:          "unknown command",
		"allocate -store=" + url:                     "unknown shorthand",
		"allocate --help":                            "$ALLOCCTL_STORE",
	} {
		var out strings.Builder
		cli.Run(t.Context(), strings.Fields(line), nil, &out, &out)
		if !strings.Contains(out.String(), want) || strings.Contains(out.String(), "wr0ng") {
			t.Errorf("allocctl %s: want %q and no password:\n%s", line, want, &out)
		}
	}
}

func TestAllocateWaitsAndChoosesClusters(t *testing.T) {
	eu := allocatortest.New(t, "eu")
	us := allocatortest.New(t, "us", allocatortest.WithServers(10))
	enter(t, eu, us)
	for _, at := range []string{" --policies p.yaml", serve(t)} {
		ctl(t, "allocate --in-cluster eu"+at, 3)
		ctl(t, "allocate --in-cluster eu --wait 300ms"+at, 3, "waited", "no capacity")
		ctl(t, "allocate --latency 50ms --pings eu=20ms,us=40ms --pings eu=20ms,us=90ms"+at, 3)
		ctl(t, "allocate --latency 50ms/1s,100ms --pings eu=20ms,us=90ms --wait 1m -o json"+at, 0, `"cluster": "us"`, "waitedNanos")
		ctl(t, "allocate --latency 10ms --pings eu=20ms"+at, 8, "no region is close enough")
	}
	ctl(t, directly(eu)+" --wait 1m", 3, "--wait", "had no effect")
}

func TestAnInterruptEndsAWait(t *testing.T) {
	for name, target := range map[string]func(*testing.T) string{
		"policies": func(*testing.T) string { return " --policies p.yaml" },
		"endpoint": func(t *testing.T) string { return serve(t) },
	} {
		t.Run(name, func(t *testing.T) {
			ctx, interrupt := context.WithCancel(t.Context())
			defer interrupt()
			enter(t, allocatortest.New(t, "eu", before(func(context.Context) error {
				interrupt()
				return nil
			})))
			if code := cli.Run(ctx, strings.Fields("allocate --wait 1h"+target(t)), nil, io.Discard, io.Discard); code != 130 {
				t.Errorf("exit code %d", code)
			}
		})
	}
}

func TestAKeyWhoseMatchHasEnded(t *testing.T) {
	for _, through := range []string{"a server", "a store"} {
		t.Run(through, func(t *testing.T) {
			eu := allocatortest.New(t, "eu", allocatortest.WithServers(1))
			enter(t, eu)
			at := serve(t)
			if through == "a store" {
				at = " --policies p.yaml --store " + valkeytest.Start(t, valkeytest.Options{}).URL()
			}
			if out := ctl(t, "allocate --idempotency-key m1"+at, 0); strings.Contains(out, "earlier call") {
				t.Errorf("the first call says:\n%s", out)
			}
			ctl(t, "allocate --idempotency-key m1"+at, 0, "from an earlier call with this key")
			ctl(t, "allocate --idempotency-key m1 -o json"+at, 0, `"replayed": true`)

			eu.ReturnToReady("eu-1")
			ctl(t, "allocate --idempotency-key m2"+at, 0, "eu-1")
			ctl(t, "allocate --idempotency-key m1"+at, 11, "the key's match has ended", "release the key")
			ctl(t, "find m1 -o json"+at, 11, `"result": "ended"`)
		})
	}
}

func TestOnlyOurAllocatorConfirmsAMatchAndKnowsItsFleets(t *testing.T) {
	for _, isOurs := range []bool{false, true} {
		options := []allocatortest.Option{allocatortest.WithServers(1)}
		if isOurs {
			options = append(options, allocatortest.WithDirect())
		}
		enter(t, allocatortest.New(t, "eu", options...))
		at := serve(t)
		ctl(t, "allocate --idempotency-key m1"+at, 0)
		for _, line := range []string{"allocate --idempotency-key m1", "find m1", "find m1 -o json"} {
			if out := ctl(t, line+at, 0, "eu-1"); strings.Contains(out, "unconfirmed") == isOurs {
				t.Errorf("our allocator: %t, and %s says:\n%s", isOurs, line, out)
			}
		}
		for deadline := time.Now().Add(time.Minute); isOurs; time.Sleep(10 * time.Millisecond) { // until the watch has begun
			out := ctl(t, "allocate --fleet arnea"+at, 3)
			if strings.Contains(out, `"arnea"`) {
				break
			}
			if time.Now().After(deadline) {
				t.Fatalf("the missing fleet is not named:\n%s", out)
			}
		}
	}
}
