// Command allocator-server routes allocations across Agones clusters, behind
// Agones' own gRPC and REST API. See docs/server.md.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/spf13/pflag"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/server"
	"github.com/allocrouter/allocrouter/examples/internal/storeflags"
	"github.com/allocrouter/allocrouter/examples/internal/version"
	"github.com/allocrouter/allocrouter/mtls"
	"github.com/allocrouter/allocrouter/policy"
)

// startTimeout bounds the wait for the first policies.
const startTimeout = 20 * time.Second

func main() {
	f, err := parseFlags(os.Args[1:])
	switch {
	case errors.Is(err, pflag.ErrHelp):
		return
	case err != nil:
		fmt.Fprintln(os.Stderr, "allocator-server:", storeflags.Redact(err))
		os.Exit(2)
	case f.showVersion:
		fmt.Fprintln(os.Stdout, "allocator-server", version.String())
		return
	}
	logOptions := &slog.HandlerOptions{Level: f.logLevel}
	slog.SetDefault(slog.New(slog.NewJSONHandler(os.Stderr, logOptions)))
	slog.Info("starting", "version", version.String())

	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	err = run(ctx, f)
	if err != nil && !errors.Is(err, context.Canceled) { // a signal may end the start
		slog.Error("cannot serve", "error", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, f *flags) error {
	listeners, admin, err := listen(f)
	if err != nil {
		return err
	}
	autoscaler, err := openPort(f.bind, "autoscaler-port", f.autoscaler.port)
	if err != nil {
		return err
	}
	flush, err := startTelemetry(ctx, admin != nil)
	if err != nil {
		return err
	}
	defer flush()

	local, err := openLocal(f)
	if err != nil {
		return err
	}
	defer local.close()
	accessLog, err := openAccessLog(f.accessLog)
	if err != nil {
		return err
	}
	tokens, stopTokens, err := f.tokens.open()
	if err != nil {
		return err
	}
	defer stopTokens()
	options := slices.Concat(f.serverOptions(), tokens, local.serverOptions, accessLog)
	options = append(options, server.WithVersion(version.String()))
	if f.disableTLS {
		options = append(options, server.WithoutTLS())
	} else {
		credentials, err := mtls.NewServer(f.tls)
		if err != nil {
			return fmt.Errorf("reading --tls-dir and --client-ca-dir: %w", err)
		}
		defer credentials.Close()
		options = append(options, server.WithTLS(credentials))
	}

	storeOptions, closeStore, err := openStore(ctx, f)
	if err != nil {
		return err
	}
	defer closeStore()
	router, err := newRouter(ctx, f, append(storeOptions, local.routerOptions...))
	if err != nil {
		return err
	}
	defer router.Close()
	api, err := server.New(router, options...)
	if err != nil {
		return err
	}
	stopAutoscaler, err := f.autoscaler.serve(autoscaler, router)
	if err != nil {
		return err
	}
	defer stopAutoscaler()
	if admin != nil {
		adminServer := serveAdmin(admin, api.StatusHandler(), f.adminOpen)
		defer adminServer.Close()
	}
	return api.Serve(ctx, listeners)
}

func newRouter(ctx context.Context, f *flags, options []allocator.Option) (*allocator.Router, error) {
	policies, secrets, err := openSources(f)
	if err != nil {
		return nil, err
	}
	options = append(options,
		allocator.WithDefaultNamespace(cmp.Or(f.pinned, f.namespace)),
		allocator.WithMaxWaiters(f.maxWaiters),
		allocator.WithTimeouts(f.attemptTimeout, f.totalTimeout))
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	return allocator.New(ctx, policies, secrets, options...)
}

func openSources(f *flags) (policy.Source, mtls.Source, error) {
	sources := f.sources
	if f.local.usesKubernetes() && !sources.Kubernetes {
		sources.Kubeconfig = "" // it is for the local cluster alone
	}
	if sources.Empty() && f.local.given() {
		return policy.Static(), mtls.Static(), nil
	}
	return sources.Open()
}
