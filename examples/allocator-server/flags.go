package main

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/allocrouter/allocrouter/allocator/server"
	"github.com/allocrouter/allocrouter/examples/internal/sources"
	"github.com/allocrouter/allocrouter/examples/internal/storeflags"
	"github.com/allocrouter/allocrouter/internal/certs"
	"github.com/allocrouter/allocrouter/internal/serverapi"
	"github.com/allocrouter/allocrouter/mtls"
)

type flags struct {
	sources    sources.Flags
	local      localFlags
	store      storeflags.Flags
	tokens     tokenFlags
	autoscaler autoscalerFlags

	bind                                      string
	grpcPort, httpPort, healthPort, adminPort int
	adminOpen                                 bool

	tls        mtls.ServerConfig
	disableTLS bool

	namespace, pinned          string
	permissions                []permission
	routers                    []string
	routeAll                   bool
	namespaceLimit, totalLimit int
	maxWaiters                 int

	attemptTimeout, totalTimeout, shutdownDelay time.Duration
	storeWait                                   time.Duration
	noCapacityStatus                            int
	logLevel                                    slog.Level
	accessLog                                   string
	showVersion                                 bool
}

// permission is one value of --grant.
type permission struct{ namespace, client string }

const usage = `Routes allocations across Agones clusters, behind Agones' gRPC and REST API.

Each flag is also an environment variable: --tls-dir is TLS_DIR.
A port of 0 is any free one, and a negative one is off.

`

// logLevels has Agones' names too.
var logLevels = map[string]slog.Level{
	"trace": slog.LevelDebug, "debug": slog.LevelDebug, "info": slog.LevelInfo,
	"warn": slog.LevelWarn, "warning": slog.LevelWarn,
	"error": slog.LevelError, "fatal": slog.LevelError, "panic": slog.LevelError,
}

func parseFlags(args []string) (*flags, error) {
	set := pflag.NewFlagSet("allocator-server", pflag.ContinueOnError)
	set.SortFlags = false
	set.Usage = func() { fmt.Fprint(os.Stdout, usage, set.FlagUsagesWrapped(120)) }
	f := new(flags)
	f.register(set)
	grants := set.StringSlice("grant", nil,
		"`namespace=client` that is allowed, where client is ca.crt, ca.crt/name or ISSUER#SUBJECT (repeat; default: all certificates)")
	set.StringSliceVar(&f.routers, "router", nil,
		"`client` that is a router itself; with this or --grant, no other may relay requests or use allocrouter/ labels (repeat)")
	level := set.String("log-level", "info", "`level`: debug, info, warn or error")
	set.StringVar(&f.accessLog, "access-log", "", "`file` to append a line of JSON to for each request; - is standard output")
	set.BoolVar(&f.showVersion, "version", false, "print the version and exit")

	if err := set.Parse(args); err != nil {
		return nil, err
	}
	if f.showVersion {
		return f, nil
	}
	if set.NArg() > 0 {
		return nil, fmt.Errorf("unexpected argument %q; see --help", set.Arg(0))
	}
	if err := readEnvironment(set); err != nil {
		return nil, err
	}
	logLevel, known := logLevels[strings.ToLower(*level)]
	if !known {
		return nil, fmt.Errorf("--log-level is %q, and must be debug, info, warn or error", *level)
	}
	f.logLevel = logLevel
	if err := f.tokens.check(); err != nil {
		return nil, err
	}
	for _, text := range *grants {
		parsed, err := f.parsePermission(text)
		if err != nil {
			return nil, err
		}
		f.permissions = append(f.permissions, parsed)
	}
	for i, client := range f.routers {
		f.routers[i] = strings.TrimSpace(client)
		if err := f.checkClient(f.routers[i]); err != nil {
			return nil, fmt.Errorf("--router %q: %w", client, err)
		}
	}
	if f.tls.AnyClient {
		f.tls.ClientCADir = ""
	}
	if f.local.kubernetes && !f.sources.Given() && !set.Changed("remote-allocation-timeout") {
		f.attemptTimeout = kubernetesAttemptTimeout
	}
	f.tls.OptionalCertificate = f.tokens.given()
	return f, f.check()
}

func (f *flags) register(set *pflag.FlagSet) {
	f.sources.Register(set)
	f.store.Register(set, "STORE")
	set.DurationVar(&f.storeWait, "store-wait", 0, "time to go on trying at the start, if --store does not answer within 5s")
	set.StringVar(&f.bind, "bind", "", "`address` to listen on (default: all)")
	set.IntVar(&f.grpcPort, "grpc-port", 8443, "`port` for gRPC")
	set.IntVar(&f.httpPort, "http-port", 8443, "`port` for REST, which may be the same")
	set.IntVar(&f.healthPort, "health-port", 8080, "`port` for /live and /ready, in plain HTTP")
	set.IntVar(&f.adminPort, "admin-port", -1, "`port` for /metrics and, at localhost, the status page and /debug/pprof, in plain HTTP")
	set.BoolVar(&f.adminOpen, "admin-open", false, "serve all of --admin-port to other hosts, who can then read keys and take profiles")
	set.StringVar(&f.tls.Dir, "tls-dir", "/home/allocator/tls", "`folder` with the server's tls.crt and tls.key")
	set.StringVar(&f.tls.ClientCADir, "client-ca-dir", "/home/allocator/client-ca",
		"`folder` of CAs and certificates that may call (*.crt, *.pem), and of those that may not (*.deny)")
	set.BoolVar(&f.tls.AnyClient, "disable-mtls", false, "ask for no client certificate")
	set.BoolVar(&f.disableTLS, "disable-tls", false, "serve plain text; without --oidc-issuer, to anyone")
	f.tokens.register(set)
	f.autoscaler.register(set)
	f.local.register(set)
	set.BoolVar(&f.routeAll, "route-all", false,
		"route requests with multi-cluster off too, such as those from Agones' router, rather than send them to the local allocator")
	set.StringVar(&f.namespace, "default-namespace", "default", "`namespace` of requests and policies that name none")
	set.StringVar(&f.pinned, "pinned-namespace", "", "the only `namespace` that may be used, and so the default")
	set.IntVar(&f.namespaceLimit, "max-namespace-calls", 0,
		"`calls` in flight for one namespace (default: all but 1024 of --max-calls, and at least a quarter)")
	set.IntVar(&f.totalLimit, "max-calls", 0, "`calls` in flight in all (default: 4096, or four times --max-namespace-calls)")
	set.IntVar(&f.maxWaiters, "max-waiters", 0, "`calls` that may wait for capacity at once, besides --max-calls (default: 5000)")
	set.DurationVar(&f.attemptTimeout, "remote-allocation-timeout", 10*time.Second,
		"time for one attempt at one cluster; with --local-kubernetes and no policies, the default is 20s")
	set.DurationVar(&f.totalTimeout, "total-remote-allocation-timeout", 30*time.Second, "time for a whole call")
	set.DurationVar(&f.shutdownDelay, "readiness-shutdown-duration", 0, "time to go on serving after SIGTERM has turned /ready off")
	set.IntVar(&f.noCapacityStatus, "http-unallocated-status-code", 429, "HTTP `status` of \"no server\", which sets the gRPC code too")
}

func (f *flags) parsePermission(text string) (permission, error) {
	namespace, client, _ := strings.Cut(text, "=")
	p := permission{namespace: strings.TrimSpace(namespace), client: strings.TrimSpace(client)}
	if p.namespace == "" || p.client == "" {
		return p, fmt.Errorf("--grant %q is not namespace=client", text)
	}
	if err := f.checkClient(p.client); err != nil {
		return p, fmt.Errorf("--grant %q: %w", text, err)
	}
	return p, nil
}

func (f *flags) checkClient(client string) error {
	switch file, _, _ := strings.Cut(client, "/"); {
	case strings.HasSuffix(file, ":"):
		return f.tokens.checkBearer(client)
	case f.disableTLS || f.tls.AnyClient:
		return errors.New("it needs client certificates, which --disable-mtls and --disable-tls turn off")
	case !certs.IsCAFile(file):
		return errors.New("a client starts with its file in --client-ca-dir, as in studio.crt or studio.crt/matchmaker")
	default:
		return nil
	}
}

// readEnvironment fills in the flags that were not given.
func readEnvironment(set *pflag.FlagSet) error {
	var errs []error
	set.VisitAll(func(flag *pflag.Flag) {
		name := strings.ToUpper(strings.ReplaceAll(flag.Name, "-", "_"))
		value := strings.TrimSpace(os.Getenv(name))
		if value == "" || flag.Changed || isForAnotherProgram(name, value) {
			return
		}
		if err := set.Set(flag.Name, value); err != nil {
			errs = append(errs, fmt.Errorf("environment variable %s: %w", name, err))
		}
	})
	return errors.Join(errs...)
}

// isForAnotherProgram reports whether a variable only happens to have the name of a flag.
func isForAnotherProgram(name, value string) bool {
	switch name {
	case "KUBECONFIG": // it may be a list, and client-go reads it itself
		return true
	case "VERSION": // images and deployments often set it
		return true
	default: // Kubernetes sets ADMIN_PORT for a Service named admin
		return strings.HasSuffix(name, "_PORT") && strings.Contains(value, "://")
	}
}

func (f *flags) check() error {
	checksClients := !f.disableTLS && !f.tls.AnyClient
	switch {
	case f.grpcPort < 0 && f.httpPort < 0:
		return errors.New("--grpc-port and --http-port are both off")
	case checksClients && f.tls.ClientCADir == "":
		return errors.New("--client-ca-dir is empty; to let anyone call, give --disable-mtls")
	case f.routeAll && !f.sources.Given():
		return errors.New("--route-all needs policies to route by: give --policies or --kubernetes")
	case f.namespaceLimit < 0 || f.totalLimit < 0:
		return errors.New("--max-namespace-calls and --max-calls cannot be negative")
	case f.maxWaiters < 0:
		return errors.New("--max-waiters cannot be negative")
	case f.attemptTimeout <= 0 || f.totalTimeout <= 0:
		return errors.New("--remote-allocation-timeout and --total-remote-allocation-timeout must be above zero")
	case f.storeWait < 0:
		return errors.New("--store-wait cannot be negative")
	case f.shutdownDelay < 0:
		return errors.New("--readiness-shutdown-duration cannot be negative")
	}
	if _, err := serverapi.NoCapacityCode(cmp.Or(f.noCapacityStatus, http.StatusTooManyRequests)); err != nil {
		return fmt.Errorf("--http-unallocated-status-code: %w", err)
	}
	return errors.Join(f.local.check(), f.store.Check(), f.autoscaler.check(), f.checkKeyScopes())
}

func (f *flags) serverOptions() []server.Option {
	options := []server.Option{
		server.WithDefaultNamespace(f.namespace),
		server.WithPinnedNamespace(f.pinned),
		server.WithRouters(f.routers...),
		server.WithLimits(f.namespaceLimit, f.totalLimit),
		server.WithMaxWaiters(f.maxWaiters),
		server.WithNoCapacityStatus(f.noCapacityStatus),
		server.WithShutdownDelay(f.shutdownDelay),
	}
	for _, p := range f.permissions {
		options = append(options, server.WithGrant(p.namespace, p.client))
	}
	for _, text := range f.tokens.keyScopes {
		options = append(options, server.WithKeyScope(splitKeyScope(text)))
	}
	if f.routeAll {
		options = append(options, server.WithRouteAll())
	}
	return options
}
