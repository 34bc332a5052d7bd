package main

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/spf13/pflag"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/server"
	"github.com/allocrouter/allocrouter/internal/hostport"
	"github.com/allocrouter/allocrouter/mtls"
	"github.com/allocrouter/allocrouter/policy"
)

// localFlags say how to allocate in this cluster.
type localFlags struct {
	address, tlsDir string
	tls             policy.TLS
	kubernetes      bool
	inProcess       inProcessFlags
}

func (l *localFlags) register(set *pflag.FlagSet) {
	l.inProcess.register(set)
	set.BoolVar(&l.kubernetes, "local-kubernetes", false,
		"allocate in this cluster through the Kubernetes API, with --kubeconfig or the pod's service account")
	set.StringVar(&l.address, "local", "", "`host:port` of this cluster's own Agones allocator")
	set.StringVar(&l.tlsDir, "local-tls-dir", "", "`folder` with tls.crt, tls.key and ca.crt for calling --local (default: --tls-dir)")
	set.StringVar(&l.tls.ServerName, "local-server-name", "", "`name` to expect in the certificate of --local")
	set.BoolVar(&l.tls.ChainOnly, "local-chain-only", false, "accept any name in the certificate of --local, if ca.crt signed it")
	set.BoolVar(&l.tls.NoClientCertificate, "local-no-client-certificate", false, "present no certificate to --local")
	set.BoolVar(&l.tls.Plaintext, "local-plaintext", false, "call --local without TLS")
}

func (l *localFlags) given() bool { return l.address != "" || l.usesKubernetes() }

func (l *localFlags) usesKubernetes() bool { return l.kubernetes || l.inProcess.enabled }

func (l *localFlags) check() error {
	if err := l.inProcess.check(); err != nil {
		return err
	}
	hasTLSFlags := l.tlsDir != "" || l.tls != policy.TLS{}
	switch {
	case l.address != "" && l.kubernetes:
		return errors.New("give --local or --local-kubernetes, not both")
	case l.inProcess.enabled && (l.address != "" || l.kubernetes):
		return errors.New("--local-in-process takes the place of --local and --local-kubernetes: give one of them")
	case l.address == "" && hasTLSFlags:
		return errors.New("--local-tls-dir and the other --local-* flags for TLS need --local")
	case l.address == "":
		return nil
	}
	if _, err := hostport.Normalize(l.address); err != nil {
		return fmt.Errorf("--local: %w", err)
	}
	return nil
}

// localAllocator is what the Router and the server need to know of this cluster's own Agones.
type localAllocator struct {
	routerOptions []allocator.Option
	serverOptions []server.Option
	close         func()
}

func openLocal(f *flags) (localAllocator, error) {
	switch {
	case f.local.inProcess.enabled:
		return openLocalInProcess(f)
	case f.local.kubernetes:
		return openLocalKubernetes(f)
	case f.local.address == "":
		return localAllocator{close: func() {}}, nil
	}
	var credentials mtls.Source
	if !f.local.tls.Plaintext {
		credentials = mtls.Dir(cmp.Or(f.local.tlsDir, f.tls.Dir))
	}
	return localAllocator{
		routerOptions: []allocator.Option{allocator.WithLocalEndpoint(f.local.address, f.local.tls, credentials)},
		close:         func() {},
	}, nil
}
