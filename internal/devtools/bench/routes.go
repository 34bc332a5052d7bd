package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"time"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/internal/devtools/rig"
	"github.com/allocrouter/allocrouter/mtls"
	"github.com/allocrouter/allocrouter/policy"
)

// route is one way from the callers to a cluster.
type route struct {
	name   string
	client allocationpb.AllocationServiceClient
	set    string // the clusters to ask a router for; empty if there is no router
	pid    int    // of the process in between, if there is one
	// asProxy offers HTTP/1.1 too, so that a shared port serves it through net/http.
	asProxy bool
}

func request(set string) *allocationpb.AllocationRequest {
	req := &allocationpb.AllocationRequest{
		Namespace:           "default",
		GameServerSelectors: []*allocationpb.GameServerSelector{{MatchLabels: map[string]string{"agones.dev/fleet": "arena"}}},
	}
	if set != "" {
		req.MultiClusterSetting = &allocationpb.MultiClusterSetting{Enabled: true}
	}
	if set != "" && set != oneCluster {
		req.MultiClusterSetting.PolicySelector = &allocationpb.LabelSelector{MatchLabels: map[string]string{set: "true"}}
	}
	return req
}

// dial adds a route once it serves.
func (b *bench) dial(ctx context.Context, r route, address string, as mtls.Secret) error {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	var protocols []string
	if r.asProxy {
		protocols = []string{"h2", "http/1.1"}
	}
	conn, err := rig.Dial(address, as, protocols...)
	if err != nil {
		return fmt.Errorf("%s: %w", r.name, err)
	}
	b.cleanups = append(b.cleanups, func() { conn.Close() })
	r.client = allocationpb.NewAllocationServiceClient(conn)
	tick := time.Tick(100 * time.Millisecond)
	for {
		_, err := r.client.Allocate(ctx, request(r.set))
		if err == nil {
			b.routes = append(b.routes, &r)
			return nil
		}
		select {
		case <-tick:
		case <-ctx.Done():
			return fmt.Errorf("%s does not serve: %w", r.name, err)
		}
	}
}

func (b *bench) addDirect(ctx context.Context) error {
	return b.dial(ctx, route{name: "direct"}, b.clusters.Policies[0].Endpoints[0], b.clusters.Secrets[0])
}

func (b *bench) newRouter(ctx context.Context, opts ...allocator.Option) (*allocator.Router, error) {
	opts = append(opts, quietly)
	return allocator.New(ctx, policy.Static(b.clusters.Policies...), mtls.Static(b.clusters.Secrets...), opts...)
}

func (b *bench) addLibrary(ctx context.Context) error {
	router, err := b.newRouter(ctx)
	if err != nil {
		return err
	}
	b.cleanups = append(b.cleanups, func() { router.Close() })
	b.routes = append(b.routes, &route{name: "library", client: router, set: oneCluster})
	return nil
}

func (b *bench) addServer(ctx context.Context) error {
	if err := b.rig.WriteManifests(b.clusters.Policies, b.clusters.Secrets); err != nil {
		return err
	}
	server, err := b.startServer("--http-port=-1")
	if err != nil {
		return err
	}
	shared, err := b.startServer()
	if err != nil {
		return err
	}
	fmt.Fprintf(b.out, "The server's profiles are at %s/debug/pprof/\n", server.AdminURL)
	return errors.Join(
		b.dial(ctx, route{name: "server", set: oneCluster, pid: server.PID}, server.Address, b.rig.Client()),
		b.dial(ctx, route{name: "server, 10 clusters", set: tenClusters, pid: server.PID}, server.Address, b.rig.Client()),
		b.dial(ctx, route{name: "server, shared port", set: oneCluster, pid: shared.PID}, shared.Address, b.rig.Client()),
		b.dial(ctx, route{name: "server, shared port, proxied", set: oneCluster, pid: shared.PID, asProxy: true}, shared.Address, b.rig.Client()))
}

func (b *bench) startServer(flags ...string) (*rig.Server, error) {
	server, err := b.rig.StartServer(func(rig.LogLine) {}, flags...)
	if err == nil {
		b.cleanups = append(b.cleanups, func() { _ = server.Stop() })
	}
	return server, err
}

const haproxyConfig = `
global
	tune.h2.max-concurrent-streams 1024
defaults
	mode http
	timeout connect 5s
	timeout client 1m
	timeout server 1m
	http-reuse always
listen allocator
	bind fd@3 ssl crt front.pem ca-file client-ca/ca.crt verify required alpn h2
	server cluster %s ssl crt back.pem ca-file back-ca.pem verify required alpn h2
`

func (b *bench) addHAProxy(ctx context.Context) error {
	binary, err := exec.LookPath("haproxy")
	if err != nil {
		fmt.Fprintln(b.out, "haproxy is not on the PATH, and is left out.")
		return nil
	}
	back := b.clusters.Secrets[0]
	cert, certErr := os.ReadFile(b.rig.Path("tls/tls.crt"))
	key, keyErr := os.ReadFile(b.rig.Path("tls/tls.key"))
	err = errors.Join(certErr, keyErr,
		b.rig.Write("front.pem", cert, key),
		b.rig.Write("back.pem", back.Certificate, back.Key),
		b.rig.Write("back-ca.pem", back.CA),
		b.rig.Write("haproxy.cfg", fmt.Appendf(nil, haproxyConfig, b.clusters.Policies[0].Endpoints[0])))
	if err != nil {
		return err
	}
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return err
	}
	defer listener.Close()
	socket, err := listener.File()
	if err != nil {
		return err
	}
	defer socket.Close()
	command := exec.Command(binary, "-f", "haproxy.cfg")
	command.Dir = b.rig.Path(".")
	command.Stderr = os.Stderr
	command.ExtraFiles = []*os.File{socket}
	if err := command.Start(); err != nil {
		return err
	}
	b.cleanups = append(b.cleanups, func() {
		_ = command.Process.Kill()
		_ = command.Wait()
	})
	return b.dial(ctx, route{name: "HAProxy", pid: command.Process.Pid}, listener.Addr().String(), b.rig.Client())
}

type otherRouter struct {
	address, secretDir, manifests string
	pid                           int
}

func (b *bench) addOther(ctx context.Context) error {
	other := b.other
	if other.address == "" {
		return nil
	}
	secret, err := readSecret(other.secretDir)
	if err != nil {
		return fmt.Errorf("-other-secret: %w", err)
	}
	content, err := os.ReadFile(b.rig.Path(rig.Manifests))
	if err != nil {
		return err
	}
	if err := os.WriteFile(other.manifests, content, 0o600); err != nil {
		return fmt.Errorf("-other-manifests: %w", err)
	}
	fmt.Fprintf(b.out, "Give the other router %s within two minutes, as with kubectl apply -f.\n", other.manifests)
	return b.dial(ctx, route{name: "other", set: oneCluster, pid: other.pid}, other.address, secret)
}
