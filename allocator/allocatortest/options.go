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
	servers      int
	endless      bool
	batchEvery   time.Duration
	endpoints    int
	sharedPort   bool
	noHealth     bool
	noServerCode codes.Code
	network      *Network
	interceptor  grpc.UnaryServerInterceptor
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

// WithBatches answers only once every interval, as Agones does every 500 ms. A
// server that one request got is hidden from the rest of its batch, so a lookup
// can miss, and two calls with one idempotency key can take two servers.
func WithBatches(interval time.Duration) Option {
	return option(func(c *config) { c.batchEvery = interval })
}

// WithEndpoints listens on n addresses, as replicas that share one ledger.
func WithEndpoints(n int) Option {
	return option(func(c *config) { c.endpoints = n })
}

// WithSharedPort serves gRPC through net/http, with 250 streams a connection,
// as Agones does when gRPC and REST share a port. The default is its gRPC-only
// port, which allows one ping a minute and closes a connection idle for five.
func WithSharedPort() Option {
	return option(func(c *config) { c.sharedPort = true })
}

// WithNoServerCode sets the code that "no server" comes with, as Agones'
// --http-unallocated-status-code does. The default is ResourceExhausted.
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
