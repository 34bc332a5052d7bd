package main

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/allocrouter/allocrouter/allocator/server"
	"github.com/allocrouter/allocrouter/examples/internal/sources"
	"github.com/allocrouter/allocrouter/internal/certs"
	"github.com/allocrouter/allocrouter/mtls"
	"github.com/allocrouter/allocrouter/policy"
)

type flags struct {
	sources sources.Flags

	bind                                      string
	grpcPort, httpPort, healthPort, adminPort int

	tls        mtls.ServerConfig
	disableTLS bool

	local, localTLSDir string
	localTLS           policy.TLS

	namespace, pinned          string
	grants                     []server.Option
	namespaceLimit, totalLimit int

	attemptTimeout, totalTimeout, shutdownDelay time.Duration
	noCapacityStatus                            int
	logLevel                                    slog.Level
}

// logLevels has Agones' names too.
var logLevels = map[string]slog.Level{
	"trace": slog.LevelDebug, "debug": slog.LevelDebug, "info": slog.LevelInfo, "warn": slog.LevelWarn, "warning": slog.LevelWarn,
	"error": slog.LevelError, "fatal": slog.LevelError, "panic": slog.LevelError,
}

func parseFlags(args []string) (*flags, error) {
	f, set := new(flags), pflag.NewFlagSet("allocator-server", pflag.ContinueOnError)
	set.SortFlags = false
	set.Usage = func() {
		fmt.Fprintf(os.Stdout, "Routes allocations across Agones clusters, behind Agones' gRPC and REST API.\n\n"+
			"Each flag is also an environment variable: --tls-dir is TLS_DIR.\nA port of 0 is any free one, and a negative one is off.\n\n%s", set.FlagUsagesWrapped(120))
	}
	f.sources.Register(set)
	set.StringVar(&f.bind, "bind", "", "`address` to listen on (default: all)")
	set.IntVar(&f.grpcPort, "grpc-port", 8443, "`port` for gRPC")
	set.IntVar(&f.httpPort, "http-port", 8443, "`port` for REST, which may be the same")
	set.IntVar(&f.healthPort, "health-port", 8080, "`port` for /live and /ready, in plain HTTP")
	set.IntVar(&f.adminPort, "admin-port", -1, "`port` for the status page, /status, /metrics and /debug/pprof, in plain HTTP")
	set.StringVar(&f.tls.Dir, "tls-dir", "/home/allocator/tls", "`folder` with the server's tls.crt and tls.key")
	set.StringVar(&f.tls.ClientCADir, "client-ca-dir", "/home/allocator/client-ca", "`folder` of CAs and certificates that may call (*.crt, *.pem), and of those that may not (*.deny)")
	set.BoolVar(&f.tls.AnyClient, "disable-mtls", false, "ask for no client certificate")
	set.BoolVar(&f.disableTLS, "disable-tls", false, "serve plain text, to anyone")
	set.StringVar(&f.local, "local", "", "`host:port` of this cluster's own Agones allocator")
	set.StringVar(&f.localTLSDir, "local-tls-dir", "", "`folder` with tls.crt, tls.key and ca.crt for calling --local (default: --tls-dir)")
	set.StringVar(&f.localTLS.ServerName, "local-server-name", "", "`name` to expect in the certificate of --local")
	set.BoolVar(&f.localTLS.ChainOnly, "local-chain-only", false, "accept any name in the certificate of --local, if ca.crt signed it")
	set.BoolVar(&f.localTLS.NoClientCertificate, "local-no-client-certificate", false, "present no certificate to --local")
	set.BoolVar(&f.localTLS.Plaintext, "local-plaintext", false, "call --local without TLS")
	set.StringVar(&f.namespace, "default-namespace", "default", "`namespace` of requests and policies that name none")
	set.StringVar(&f.pinned, "pinned-namespace", "", "the only `namespace` that may be used, and so the default")
	grants := set.StringSlice("grant", nil, "`namespace=client` that is allowed, where client is ca.crt or ca.crt/name (repeat; default: all)")
	set.IntVar(&f.namespaceLimit, "max-namespace-calls", 0, "`calls` in flight for one namespace (default: 1024, or a quarter of --max-calls)")
	set.IntVar(&f.totalLimit, "max-calls", 0, "`calls` in flight in all (default: four times --max-namespace-calls)")
	set.DurationVar(&f.attemptTimeout, "remote-allocation-timeout", 10*time.Second, "time for one attempt at one cluster")
	set.DurationVar(&f.totalTimeout, "total-remote-allocation-timeout", 30*time.Second, "time for a whole call")
	set.DurationVar(&f.shutdownDelay, "readiness-shutdown-duration", 0, "time to go on serving after SIGTERM has turned /ready off")
	set.IntVar(&f.noCapacityStatus, "http-unallocated-status-code", 429, "HTTP `status` of \"no server\", which sets the gRPC code too")
	level := set.String("log-level", "info", "`level`: debug, info, warn or error")

	if err := set.Parse(args); err != nil {
		return nil, err
	} else if set.NArg() > 0 {
		return nil, fmt.Errorf("unexpected argument %q; see --help", set.Arg(0))
	} else if err := readEnvironment(set); err != nil {
		return nil, err
	}
	var known bool
	if f.logLevel, known = logLevels[strings.ToLower(*level)]; !known {
		return nil, fmt.Errorf("--log-level is %q, and must be debug, info, warn or error", *level)
	}
	for _, grant := range *grants {
		namespace, client, _ := strings.Cut(grant, "=")
		if namespace, client = strings.TrimSpace(namespace), strings.TrimSpace(client); namespace == "" || client == "" {
			return nil, fmt.Errorf("--grant %q is not namespace=client", grant)
		}
		if file, _, _ := strings.Cut(client, "/"); !certs.IsCAFile(file) {
			return nil, fmt.Errorf("--grant %q: a client starts with its file in --client-ca-dir, as in studio.crt or studio.crt/matchmaker", grant)
		}
		f.grants = append(f.grants, server.WithGrant(namespace, client))
	}
	if f.tls.AnyClient {
		f.tls.ClientCADir = ""
	}
	return f, f.check()
}

// readEnvironment fills in the flags that were not given.
func readEnvironment(set *pflag.FlagSet) (err error) {
	set.VisitAll(func(flag *pflag.Flag) {
		name := strings.ToUpper(strings.ReplaceAll(flag.Name, "-", "_"))
		value := strings.TrimSpace(os.Getenv(name))
		// KUBECONFIG may be a list, and client-go reads it itself. Kubernetes sets ADMIN_PORT for a Service named admin.
		notOurs := name == "KUBECONFIG" || strings.HasSuffix(name, "_PORT") && strings.Contains(value, "://")
		if value != "" && !flag.Changed && !notOurs {
			if bad := set.Set(flag.Name, value); bad != nil {
				err = errors.Join(err, fmt.Errorf("environment variable %s: %w", name, bad))
			}
		}
	})
	return err
}

func (f *flags) check() error {
	switch {
	case f.grpcPort < 0 && f.httpPort < 0:
		return errors.New("--grpc-port and --http-port are both off")
	case !f.disableTLS && !f.tls.AnyClient && f.tls.ClientCADir == "":
		return errors.New("--client-ca-dir is empty; to let anyone call, give --disable-mtls")
	case len(f.grants) > 0 && (f.disableTLS || f.tls.AnyClient):
		return errors.New("--grant needs client certificates, which --disable-mtls and --disable-tls turn off")
	case f.local == "" && (f.localTLSDir != "" || f.localTLS != policy.TLS{}):
		return errors.New("the --local-* flags need --local")
	case f.namespaceLimit < 0 || f.totalLimit < 0:
		return errors.New("--max-namespace-calls and --max-calls cannot be negative")
	case f.attemptTimeout <= 0 || f.totalTimeout <= 0:
		return errors.New("--remote-allocation-timeout and --total-remote-allocation-timeout must be above zero")
	case f.shutdownDelay < 0:
		return errors.New("--readiness-shutdown-duration cannot be negative")
	}
	return nil
}

func (f *flags) serverOptions() []server.Option {
	return append([]server.Option{
		server.WithDefaultNamespace(f.namespace),
		server.WithPinnedNamespace(f.pinned),
		server.WithLimits(f.namespaceLimit, f.totalLimit),
		server.WithNoCapacityStatus(f.noCapacityStatus),
		server.WithShutdownDelay(f.shutdownDelay),
	}, f.grants...)
}
