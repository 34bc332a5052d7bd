package allocatortest

import (
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
)

// Option configures a [Cluster].
type Option interface{ apply(*config) }

type option func(*config)

func (o option) apply(c *config) { o(c) }

type config struct {
	servers            int
	endless            bool
	direct             bool
	directReplicas     []int
	batchInterval      time.Duration
	endpoints          int
	replicas           int // behind each endpoint
	version            string
	sharedPort         bool
	noHealth           bool
	noServerCode       codes.Code
	network            *Network
	interceptor        grpc.UnaryServerInterceptor
	serviceInterceptor grpc.UnaryServerInterceptor
	watch              func(GameServer)
}

func newConfig(opts []Option) config {
	c := config{endpoints: 1, replicas: 1, version: defaultVersion, noServerCode: codes.ResourceExhausted}
	for _, opt := range opts {
		opt.apply(&c)
	}
	return c
}

// WithServers starts with n Ready servers in the namespace "default". Each has
// the label agones.dev/fleet=arena, a counter "rooms" at 0 of 10, and an empty
// list "players" with room for 10.
func WithServers(n int) Option {
	return option(func(c *config) { c.servers = n })
}

// WithEndlessServers makes up a server for every request, for benchmarks. The
// cluster checks no request and keeps no ledger, so a lookup finds nothing.
func WithEndlessServers() Option {
	return option(func(c *config) { c.endless = true })
}

// WithBatches sleeps for interval whenever no request is queued, as Agones does
// for 500 ms. So a request sent right after a reply waits the whole interval, and
// so does each of the cluster's own retries. A request whose caller leaves before
// its batch is dropped. A replica serves a batch in the order of arrival.
//
// A server that one request got is hidden from the rest of its batch, so a lookup
// can miss, and two calls with one idempotency key can take two servers.
func WithBatches(interval time.Duration) Option {
	return option(func(c *config) { c.batchInterval = interval })
}

// WithEndpoints listens on n addresses, as replicas that share one ledger.
func WithEndpoints(n int) Option {
	return option(func(c *config) { c.endpoints = n })
}

// WithReplicas puts n replicas behind each address, as a layer-4 load balancer
// does: connections go to them in turn, and each stays with its replica.
//
// Together with [WithBatches] the replicas contend. When two choose the same
// server in one batch, the loser tries again in the next.
func WithReplicas(n int) Option {
	return option(func(c *config) { c.replicas = n })
}

// WithDirect has allocrouter's in-process allocator play the replicas with those
// indexes in [Cluster.Replicas], or all if none is given. The others stay Agones'.
//
// It has no batches and hides no server. It keeps a record of each allocation, by
// which it says whether a match has ended, gives back servers, rooms and seats, and
// reports capacity. Faults apply to it too, except for [Cluster.FailUpdates].
func WithDirect(replicas ...int) Option {
	return option(func(c *config) {
		c.direct = true
		c.directReplicas = replicas
	})
}

// WithVersion makes the cluster behave as an older release of Agones, such as "1.41":
//   - Before 1.59, matchExpressions is dropped.
//   - Before 1.42, there is no health service.
//   - Before 1.33, replies have no metadata.
//   - Before 1.26, a selector's state is ignored, so lookups miss.
func WithVersion(version string) Option {
	return option(func(c *config) { c.version = version })
}

// WithSharedPort serves gRPC through net/http, with 250 streams a connection,
// as Agones does when gRPC and REST share a port. The default is its gRPC-only
// port, which allows one ping a minute and closes a connection idle for five.
func WithSharedPort() Option {
	return option(func(c *config) { c.sharedPort = true })
}

// WithNoServerCode sets the code that "no server" comes with, as Agones'
// --http-unallocated-status-code does. The default is ResourceExhausted.
// With OK, "no server" is an empty success.
func WithNoServerCode(code codes.Code) Option {
	return option(func(c *config) { c.noServerCode = code })
}

// WithoutHealth answers health checks with Unimplemented, as old releases do.
func WithoutHealth() Option {
	return option(func(c *config) { c.noHealth = true })
}

// WithNetwork listens on network and not on loopback. The endpoints are then
// "<name>.test:443", "<name>-2.test:443" and so on.
func WithNetwork(network *Network) Option {
	return option(func(c *config) { c.network = network })
}

// WithInterceptor wraps every Allocate call, to see requests or to script a
// fault. Health checks do not pass through it.
func WithInterceptor(interceptor grpc.UnaryServerInterceptor) Option {
	return option(func(c *config) { c.interceptor = interceptor })
}

// WithServiceInterceptor is [WithInterceptor] for the Inspect and GiveBack calls of [WithDirect].
func WithServiceInterceptor(interceptor grpc.UnaryServerInterceptor) Option {
	return option(func(c *config) { c.serviceInterceptor = interceptor })
}

// WithWatch calls watch with a copy of each server that a request has just
// changed, as a game hears through WatchGameServer. It hears of lookups too, and
// of updates that no reply tells of. watch must not call the Cluster.
func WithWatch(watch func(GameServer)) Option {
	return option(func(c *config) { c.watch = watch })
}
