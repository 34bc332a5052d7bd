package allocator

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"
	"google.golang.org/grpc"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/internal/keys"
	"github.com/allocrouter/allocrouter/allocator/internal/routes"
	"github.com/allocrouter/allocrouter/allocator/store"
	"github.com/allocrouter/allocrouter/internal/hostport"
	"github.com/allocrouter/allocrouter/internal/target"
	"github.com/allocrouter/allocrouter/mtls"
	"github.com/allocrouter/allocrouter/policy"
	"github.com/allocrouter/allocrouter/transport"
)

// Option configures a Router, and some apply to [Dial] too. Wherever one takes
// a number or a duration, zero keeps the default.
type Option interface{ apply(*config) }

type option func(*config)

func (o option) apply(c *config) { o(c) }

type config struct {
	namespace      string
	attemptTimeout time.Duration
	totalTimeout   time.Duration
	passes         int
	pool           transport.Config
	local          routes.Local
	dialsLocal     bool
	serverTLS      policy.TLS
	unlabelled     bool
	atMostOnce     bool
	onOrphan       func(keys.Orphan)
	onRecord       func(Record)
	searchWindow   time.Duration
	searchLimit    int
	store          store.Store
	keyLifetime    time.Duration
	maxWaiters     int
	logger         *slog.Logger
	tracers        trace.TracerProvider
	meters         metric.MeterProvider
}

func newConfig(opts []Option) (config, error) {
	var c config
	for _, opt := range opts {
		opt.apply(&c)
	}
	c.namespace = cmp.Or(c.namespace, target.DefaultNamespace)
	c.attemptTimeout = cmp.Or(c.attemptTimeout, 10*time.Second)
	c.totalTimeout = cmp.Or(c.totalTimeout, 30*time.Second)
	c.passes = cmp.Or(c.passes, 4)
	c.searchWindow = cmp.Or(c.searchWindow, 5*time.Minute)
	c.searchLimit = cmp.Or(c.searchLimit, 1024)
	c.maxWaiters = cmp.Or(c.maxWaiters, 10_000)
	if c.store != nil {
		c.keyLifetime = cmp.Or(c.keyLifetime, 2*time.Hour)
	}
	c.keyLifetime = cmp.Or(c.keyLifetime, 10*time.Minute)
	c.logger = cmp.Or(c.logger, slog.Default())
	c.tracers = cmp.Or(c.tracers, otel.GetTracerProvider())
	c.meters = cmp.Or(c.meters, otel.GetMeterProvider())
	return c, c.validate()
}

// settings is the options that routers with the same policies should agree on, for the configuration's hash.
func (c *config) settings() string {
	return fmt.Sprintln(c.namespace, c.attemptTimeout, c.totalTimeout, c.passes, c.unlabelled, c.atMostOnce,
		c.searchWindow, c.searchLimit, c.store != nil, c.keyLifetime, c.maxWaiters)
}

func (c *config) validate() error {
	shortest := min(c.attemptTimeout, c.totalTimeout, c.searchWindow, c.keyLifetime)
	lowest := min(c.passes, c.searchLimit, c.maxWaiters, c.pool.Connections, c.pool.Endpoints)
	switch {
	case shortest < 0 || lowest < 0:
		return errors.New("a timeout or a limit among the options is negative")
	case !c.dialsLocal:
		return nil
	case c.local.Client != nil:
		return errors.New("WithLocal and WithLocalEndpoint cannot be combined")
	}
	if _, err := hostport.Normalize(c.local.Address); err != nil {
		return fmt.Errorf("the local endpoint: %w", err)
	}
	return nil
}

// WithDefaultNamespace sets the namespace of requests and policies that name
// none. The default is "default".
func WithDefaultNamespace(namespace string) Option {
	return option(func(c *config) { c.namespace = namespace })
}

// WithLocal supplies the allocator of the local cluster, which policies without
// endpoints stand for. An implementation that is not a gRPC client must return
// codes.Unavailable only when it allocated nothing.
func WithLocal(client allocationpb.AllocationServiceClient) Option {
	return option(func(c *config) { c.local.Client = client })
}

// WithLocalEndpoint is WithLocal for an allocator that the Router dials, pools
// and checks like any other. credentials is typically an [mtls.Dir].
func WithLocalEndpoint(address string, settings policy.TLS, credentials mtls.Source) Option {
	return option(func(c *config) {
		c.dialsLocal = true
		c.local.Address = address
		c.local.TLS = settings
		c.local.Secrets = credentials
	})
}

// WithTimeouts bounds one attempt (10 s by default) and a whole call (30 s).
// Keep the first generous: a dead cluster is detected without it, and giving up
// on a slow one takes a server that nobody gets.
func WithTimeouts(attempt, total time.Duration) Option {
	return option(func(c *config) {
		c.attemptTimeout = attempt
		c.totalTimeout = total
	})
}

// WithMaxPasses sets how often a call may go through all its clusters. The
// default is 4; 1 turns retries off and leaves failover on.
func WithMaxPasses(passes int) Option {
	return option(func(c *config) { c.passes = passes })
}

// WithPoolSize sets the connections to each endpoint (4 by default) and how
// many endpoints keep theirs (128).
func WithPoolSize(connections, endpoints int) Option {
	return option(func(c *config) {
		c.pool.Connections = connections
		c.pool.Endpoints = endpoints
	})
}

// WithDialOptions adds options, such as per-call credentials, to every
// connection. They cannot replace its TLS or turn on gRPC's own retries.
func WithDialOptions(opts ...grpc.DialOption) Option {
	return option(func(c *config) { c.pool.DialOptions = append(c.pool.DialOptions, opts...) })
}

// WithOrphanSearch bounds the search for the server of a lost reply: how long it
// goes on (5 minutes by default) and how many run at once (1,024).
func WithOrphanSearch(window time.Duration, limit int) Option {
	return option(func(c *config) {
		c.searchWindow = window
		c.searchLimit = limit
	})
}

// Store is a database that routers share; see [WithStore]. Get one from package
// redisstore. Package store says how to write another.
type Store = store.Store

// WithStore shares keys and open attempts with the other routers that have the
// same store and policies. A key then gets one server through all of them, and
// when a router dies another looks for the servers that it had asked for. While
// the store cannot be reached, the Router goes on as it does without one.
//
// A nil Store means none. The store stays yours to close, after the Router.
func WithStore(s Store) Option {
	return option(func(c *config) { c.store = s })
}

// WithKeyLifetime sets how long an [IdempotencyKey] keeps its server. Make it
// as long as a match can last. The default is 2 hours with a store, and 10
// minutes without, where only the last 10,000 keys are kept.
func WithKeyLifetime(lifetime time.Duration) Option {
	return option(func(c *config) { c.keyLifetime = lifetime })
}

// WithMaxWaiters sets how many calls may [WaitForCapacity] at once (10,000 by
// default). A request counts once more for every 4 KiB of its size.
func WithMaxWaiters(limit int) Option {
	return option(func(c *config) { c.maxWaiters = limit })
}

// WithAtMostOnce makes every call behave as with [AtMostOnce].
func WithAtMostOnce() Option {
	return option(func(c *config) { c.atMostOnce = true })
}

// WithoutLabels leaves game servers unlabelled. A lost reply can then be
// reported but not recovered, and no server can be released. Without
// [WithStore], a key holds only within this process.
func WithoutLabels() Option {
	return option(func(c *config) { c.unlabelled = true })
}

// WithLogger sets where changes of state are logged. The default is slog's.
func WithLogger(logger *slog.Logger) Option {
	return option(func(c *config) { c.logger = logger })
}

// WithTracerProvider replaces OpenTelemetry's global tracer provider.
func WithTracerProvider(provider trace.TracerProvider) Option {
	return option(func(c *config) { c.tracers = provider })
}

// WithMeterProvider replaces OpenTelemetry's global meter provider.
func WithMeterProvider(provider metric.MeterProvider) Option {
	return option(func(c *config) { c.meters = provider })
}
