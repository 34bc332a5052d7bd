package server

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/metric"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/server/internal/auth"
	"github.com/allocrouter/allocrouter/mtls"
)

// Option configures a Server. Wherever one takes a number, zero keeps the default.
type Option interface{ apply(*config) }

type option func(*config)

func (o option) apply(c *config) { o(c) }

type config struct {
	access                     auth.Rules
	plaintext                  bool
	routeAll                   bool
	namespace                  string
	namespaceLimit, totalLimit int
	maxWaiters                 int
	noCapacityStatus           int
	shutdownDelay              time.Duration
	localCheck                 func(context.Context) error
	readinessGate              func() error
	cluster                    allocationpb.ClusterServiceServer
	version                    string
	accessLog                  io.Writer
	logger                     *slog.Logger
	meters                     metric.MeterProvider
	invalid                    error // what an option found wrong
}

func newConfig(opts []Option) (config, error) {
	var c config
	for _, opt := range opts {
		opt.apply(&c)
	}
	c.namespace = cmp.Or(c.access.Pinned, c.namespace)
	if c.access.HasGrants() {
		c.namespace = cmp.Or(c.namespace, "default") // what is checked must be what is routed
	}
	c.totalLimit = cmp.Or(c.totalLimit, 4*c.namespaceLimit, defaultTotalLimit)
	c.namespaceLimit = cmp.Or(c.namespaceLimit, max(c.totalLimit-keptForOtherNamespaces, c.totalLimit/4, 1))
	c.namespaceLimit = min(c.namespaceLimit, c.totalLimit)
	c.maxWaiters = cmp.Or(c.maxWaiters, 5000)
	c.noCapacityStatus = cmp.Or(c.noCapacityStatus, http.StatusTooManyRequests)
	c.logger = cmp.Or(c.logger, slog.Default())
	c.meters = cmp.Or(c.meters, otel.GetMeterProvider())
	switch {
	case c.namespaceLimit < 0 || c.maxWaiters < 0 || c.shutdownDelay < 0:
		return c, errors.New("a limit or the shutdown delay is negative")
	case c.plaintext && c.access.Trust != nil:
		return c, errors.New("WithTLS and WithoutTLS cannot be combined")
	}
	return c, c.invalid
}

// WithTLS gives [Server.Serve] its certificate and its trust in clients.
//
// An embedded Server checks each request's client against it. Without it, a
// client is the name in the certificate that your own server verified, if any.
func WithTLS(credentials *mtls.Server) Option {
	return option(func(c *config) { c.access.Trust = credentials })
}

// WithoutTLS has [Server.Serve] speak plain text to anyone, as behind a mesh.
func WithoutTLS() Option { return option(func(c *config) { c.plaintext = true }) }

// WithDefaultNamespace sets the namespace of requests that name none. Without
// it that is left to the Router, or is "default" under [WithGrant].
func WithDefaultNamespace(namespace string) Option {
	return option(func(c *config) { c.namespace = namespace })
}

// WithPinnedNamespace makes namespace the default, and refuses any other.
func WithPinnedNamespace(namespace string) Option {
	return option(func(c *config) { c.access.Pinned = namespace })
}

// WithGrant lets clients use namespace, or every namespace if it is "*". Once
// there is a grant, whatever is not granted is refused. A client is written as
// [mtls.Server.Identify] returns it, or as the file alone for all that it vouches for,
// or as ISSUER#SUBJECT under [WithTokens].
func WithGrant(namespace string, clients ...string) Option {
	return option(func(c *config) { c.access.Grant(namespace, clients) })
}

// WithRouters names the clients that are Routers themselves, written as for
// [WithGrant]. Once there is a grant or a router, only they may relay a request, write
// labels or annotations under "allocrouter/", or select servers by those labels.
// Under [WithClusterService] they reach each other's allocations, as routers that
// share a store must. A router needs grants like any other client.
func WithRouters(clients ...string) Option {
	return option(func(c *config) { c.access.AddRouters(clients) })
}

// WithRouteAll routes a request by the policies even if it has multi-cluster
// off and the Router has a local allocator. Agones' own router forwards requests
// that way, so a server that it hands them over to needs this.
//
// A request that another Router sent still goes to the local allocator alone:
// that Router has chosen this cluster, and does the failover itself.
func WithRouteAll() Option { return option(func(c *config) { c.routeAll = true }) }

// WithLocalReadinessCheck has [Server.Serve] count the local allocator as
// misconfigured while check fails. It is for a client given to [allocator.WithLocal],
// which the Router cannot check itself. check is called about once a second until
// the server is ready. It must return an error only for a fault of configuration,
// such as a missing permission, and not for an outage.
func WithLocalReadinessCheck(check func(context.Context) error) Option {
	return option(func(c *config) { c.localCheck = check })
}

// WithReadinessGate keeps [Server.Serve] from turning ready until gate returns nil,
// whatever the state of the Router's clusters. It is for the Ready method of an
// in-process allocator. gate is called for each probe, and must not block.
func WithReadinessGate(gate func() error) Option {
	return option(func(c *config) { c.readinessGate = gate })
}

// WithLimits bounds the calls in flight for one namespace (3,072 by default) and for all
// together (4,096). Given only the first, the total is four times that. Given only the total,
// a namespace may have all but 1,024 of it, and at least a quarter. A request counts once
// more for every 4 KiB of its size, where each selector, label and other entry adds 128 bytes.
func WithLimits(namespace, total int) Option {
	return option(func(c *config) {
		c.namespaceLimit = namespace
		c.totalLimit = total
	})
}

// WithMaxWaiters bounds the calls that may wait for capacity (5,000 by default),
// which do not count towards [WithLimits]. A large request counts for more, as it
// does there, and so do its headers. Give the Router the same limit, with [allocator.WithMaxWaiters].
func WithMaxWaiters(limit int) Option {
	return option(func(c *config) { c.maxWaiters = limit })
}

// WithNoCapacityStatus sets the HTTP status of "no server", and with it the
// gRPC code, as Agones' --http-unallocated-status-code does. The default is 429.
func WithNoCapacityStatus(httpStatus int) Option {
	return option(func(c *config) { c.noCapacityStatus = httpStatus })
}

// WithShutdownDelay has [Server.Serve] go on serving for this long after it has
// turned /ready off, while load balancers notice. The default is no time.
func WithShutdownDelay(delay time.Duration) Option {
	return option(func(c *config) { c.shutdownDelay = delay })
}

// WithLogger sets where rejected certificates, readiness and the stop are logged. The default is slog's.
func WithLogger(logger *slog.Logger) Option {
	return option(func(c *config) { c.logger = logger })
}

// WithMeterProvider replaces OpenTelemetry's global meter provider.
func WithMeterProvider(provider metric.MeterProvider) Option {
	return option(func(c *config) { c.meters = provider })
}
