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
	"runtime/debug"
	"syscall"
	"time"

	"github.com/spf13/pflag"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/server"
	"github.com/allocrouter/allocrouter/mtls"
	"github.com/allocrouter/allocrouter/policy"
)

// startTimeout bounds the wait for the first policies.
const startTimeout = 20 * time.Second

func main() {
	f, err := parseFlags(os.Args[1:])
	if errors.Is(err, pflag.ErrHelp) {
		return
	} else if err != nil {
		fmt.Fprintln(os.Stderr, "allocator-server:", err)
		os.Exit(2)
	}
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(150) // fewer collections, within 50 MiB for ten clusters
	}
	slog.SetDefault(slog.New(slog.NewJSONHandler(os.Stderr, &slog.HandlerOptions{Level: f.logLevel})))
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	if err := run(ctx, f); err != nil {
		slog.Error("cannot serve", "error", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, f *flags) error {
	listeners, admin, err := listen(f)
	if err != nil {
		return err
	}
	flush, err := exportTraces(ctx)
	if err != nil {
		return err
	}
	defer flush()
	if admin != nil {
		if err := collectMetrics(); err != nil {
			return err
		}
	}

	options := f.serverOptions()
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
	router, err := newRouter(ctx, f)
	if errors.Is(err, context.Canceled) {
		return nil
	} else if err != nil {
		return err
	}
	defer router.Close()
	api, err := server.New(router, options...)
	if err != nil {
		return fmt.Errorf("--http-unallocated-status-code: %w", err) // the other options were checked as flags
	}
	if admin != nil {
		defer serveAdmin(admin, api.StatusHandler()).Close()
	}
	return api.Serve(ctx, listeners)
}

func newRouter(ctx context.Context, f *flags) (_ *allocator.Router, err error) {
	policies, secrets := policy.Static(), mtls.Static()
	if !f.sources.Empty() || f.local == "" {
		if policies, secrets, err = f.sources.Open(); err != nil {
			return nil, err
		}
	}
	options := []allocator.Option{allocator.WithDefaultNamespace(cmp.Or(f.pinned, f.namespace)), allocator.WithTimeouts(f.attemptTimeout, f.totalTimeout)}
	if f.local != "" {
		var credentials mtls.Source
		if !f.localTLS.Plaintext {
			credentials = mtls.Dir(cmp.Or(f.localTLSDir, f.tls.Dir))
		}
		options = append(options, allocator.WithLocalEndpoint(f.local, f.localTLS, credentials))
	}
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	return allocator.New(ctx, policies, secrets, options...)
}
