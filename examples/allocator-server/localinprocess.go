package main

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/pflag"
	"google.golang.org/grpc/status"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/direct"
	"github.com/allocrouter/allocrouter/allocator/server"
)

// inProcessFlags have the server allocate by itself, in place of Agones' allocator.
type inProcessFlags struct {
	enabled    bool
	namespaces []string
	writeRate  float64
	writeBurst int
}

func (p *inProcessFlags) register(set *pflag.FlagSet) {
	set.BoolVar(&p.enabled, "local-in-process", false,
		"allocate in this cluster by writing its GameServers, in place of Agones' allocator, with --kubeconfig or the pod's service account")
	set.StringSliceVar(&p.namespaces, "local-namespaces", nil,
		"`namespaces` of the game servers for --local-in-process, or * for all (default: the default namespace)")
	// These two have the names that Agones' allocator gives them.
	set.Float64Var(&p.writeRate, "api-server-qps", 400, "`writes` a second that --local-in-process may make to game servers")
	set.IntVar(&p.writeBurst, "api-server-qps-burst", 500, "`writes` that --local-in-process may make at once, above that rate")
}

func (p *inProcessFlags) check() error {
	switch {
	case !p.enabled && len(p.namespaces) > 0:
		return errors.New("--local-namespaces needs --local-in-process")
	case p.enabled && (p.writeRate <= 0 || p.writeBurst <= 0):
		return errors.New("--api-server-qps and --api-server-qps-burst must be above zero")
	default:
		return nil
	}
}

func openLocalInProcess(f *flags) (localAllocator, error) {
	config, err := f.sources.RESTConfig("--local-in-process")
	if err != nil {
		return localAllocator{}, err
	}
	settings := f.local.inProcess
	var namespaces []string
	for _, namespace := range settings.namespaces {
		namespaces = append(namespaces, strings.TrimSpace(namespace))
	}
	if len(namespaces) == 0 {
		namespaces = []string{cmp.Or(f.pinned, f.namespace)}
	}
	local, err := direct.New(config, namespaces, direct.WithWriteRate(settings.writeRate, settings.writeBurst))
	if err != nil {
		return localAllocator{}, fmt.Errorf("--local-in-process, --local-namespaces: %w", err)
	}
	indexIsReady := func() error {
		if err := local.Ready(); err != nil {
			return fmt.Errorf("--local-in-process: %s", status.Convert(err).Message())
		}
		return nil
	}
	return localAllocator{
		routerOptions: []allocator.Option{allocator.WithLocal(local)},
		serverOptions: []server.Option{server.WithReadinessGate(indexIsReady), server.WithClusterService(local)},
		close:         func() { local.Close() },
	}, nil
}
