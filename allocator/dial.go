package allocator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"google.golang.org/grpc"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/internal/remote"
	"github.com/allocrouter/allocrouter/internal/wire"
	"github.com/allocrouter/allocrouter/mtls"
	"github.com/allocrouter/allocrouter/policy"
)

// Allocator is what a [Router] and a [Client] have in common, so that a program can be given either.
type Allocator interface {
	allocationpb.AllocationServiceClient
	grpc.ClientConnInterface
	Find(ctx context.Context, namespace, key string) (Allocation, error)
	Release(ctx context.Context, ref ServerRef) error
	Close() error
}

var (
	_ Allocator = (*Router)(nil)
	_ Allocator = (*Client)(nil)
)

// Client calls an allocator server with a Router's methods, call options and
// errors. It is safe for concurrent use, and a program needs only one.
type Client struct {
	config config
	// namespace is empty unless it was given, which leaves it to the server.
	namespace string
	server    *remote.Server
	// warnOfAgones says once that the endpoint does not read call options.
	warnOfAgones func()
}

// Dial returns a Client of the allocator server at address, which is host:port. It
// waits for its first credentials, which ctx bounds, and not for the server.
//
// credentials has one Secret, with a certificate or a token and the server's CA, as from
// [mtls.Dir]. Its renewals are followed until Close. It may be nil if neither is needed, or if the
// token comes from grpc.WithPerRPCCredentials in [WithDialOptions].
//
// Of a Router's options, these apply: [WithDefaultNamespace], [WithTimeouts] for the total,
// [WithAtMostOnce], [WithPoolSize], [WithDialOptions], [WithLogger] and [WithTracerProvider].
// One that only the server can honour, such as [WithStore], is an error.
func Dial(ctx context.Context, address string, credentials mtls.Source, opts ...Option) (*Client, error) {
	var given config
	for _, opt := range opts {
		opt.apply(&given)
	}
	config, err := newConfig(opts)
	if err := cmp.Or(err, given.checkForClient()); err != nil {
		return nil, fmt.Errorf("allocator: %w", err)
	}
	c := &Client{config: config, namespace: given.namespace}
	c.server, err = remote.Open(ctx, remote.Config{
		Address: address, TLS: config.serverTLS, Secrets: credentials, Pool: config.pool, Logger: config.logger,
	})
	if err != nil {
		return nil, fmt.Errorf("allocator: %w", err)
	}
	c.warnOfAgones = sync.OnceFunc(func() {
		config.logger.Error("this is not an allocator server, so idempotency keys and the other call options have no effect",
			"endpoint", address, "fix", "reach Agones' own allocator through allocator.New")
	})
	return c, nil
}

// WithServerTLS says how [Dial] checks the server, as a policy's TLS settings do. A Router ignores it.
func WithServerTLS(settings policy.TLS) Option {
	return option(func(c *config) { c.serverTLS = settings })
}

// checkForClient refuses the options that a Client could only ignore. c has no defaults yet.
func (c *config) checkForClient() error {
	var errs []error
	for _, option := range []struct {
		name  string
		given bool
	}{
		{"WithStore", c.store != nil},
		{"WithKeyLifetime", c.keyLifetime != 0},
		{"WithMaxWaiters", c.maxWaiters != 0},
		{"WithMaxPasses", c.passes != 0},
		{"WithLocal", c.local.Client != nil},
		{"WithLocalEndpoint", c.dialsLocal},
		{"WithoutLabels", c.unlabelled},
		{"WithOrphanSearch", c.searchWindow != 0 || c.searchLimit != 0},
		{"WithOrphanHandler", c.onOrphan != nil},
		{"WithRecordHandler", c.onRecord != nil},
	} {
		if option.given {
			errs = append(errs, fmt.Errorf("%s is for the server's Router, and not for Dial", option.name))
		}
	}
	return errors.Join(errs...)
}

// Close refuses new calls and waits for those in flight. Calls that wait for capacity
// end at once, with [ErrClosed]. Tickets go on at the server. It may be called more than once.
func (c *Client) Close() error {
	c.server.Close()
	return nil
}

// Invoke is as [Router.Invoke].
func (c *Client) Invoke(ctx context.Context, method string, args, reply any, opts ...grpc.CallOption) error {
	return invoke(ctx, c, method, args, reply, opts)
}

// NewStream is as [Router.NewStream].
func (c *Client) NewStream(_ context.Context, _ *grpc.StreamDesc, method string, _ ...grpc.CallOption) (grpc.ClientStream, error) {
	return nil, unimplemented(method)
}

// Find is as [Router.Find], for the keys of this client's scope.
func (c *Client) Find(ctx context.Context, namespace, key string) (Allocation, error) {
	ctx, cancel := c.bound(ctx, 0)
	defer cancel()
	req := &allocationpb.KeyRequest{Namespace: cmp.Or(namespace, c.namespace), BinaryKey: []byte(key)}
	found := new(allocationpb.FindResponse)
	failure := c.server.CallWithRepeats(ctx, allocationpb.FindMethod, req, found, (*remote.Failure).IsTransient)
	if failure != nil {
		return Allocation{}, c.keyCallError(ctx, failure, "the key could not be looked up")
	}
	return Allocation{
		Server: found.GetServer(), Cluster: found.GetCluster(),
		TargetNamespace: found.GetTargetNamespace(), Unconfirmed: found.GetUnconfirmed(),
	}, nil
}

// Release is as [Router.Release], for the keys of this client's scope and for replies that it was given.
func (c *Client) Release(ctx context.Context, ref ServerRef) error {
	ctx, cancel := c.bound(ctx, 0)
	defer cancel()
	req := &allocationpb.KeyRequest{Namespace: cmp.Or(ref.namespace, c.namespace), BinaryKey: []byte(ref.key)}
	if !ref.keyed {
		req = &allocationpb.KeyRequest{Reply: cmp.Or(ref.reply, new(allocationpb.AllocationResponse))}
	}
	// A lost release is not repeated. If it took effect, its repeat would release the key's next match.
	reply := new(allocationpb.ReleaseResponse)
	failure := c.server.CallWithRepeats(ctx, allocationpb.ReleaseMethod, req, reply, (*remote.Failure).IsSafeToRepeat)
	if failure != nil {
		return c.keyCallError(ctx, failure, "the game server may not have been released")
	}
	return nil
}

// keyCallError is the error of a Find or a Release. headline is for one that got no answer.
func (c *Client) keyCallError(ctx context.Context, failure *remote.Failure, headline string) *Error {
	e := c.errorOf(ctx, failure, nil)
	if failure.Reason == "" && e.reason != wire.Closed {
		e.reason = wire.Unavailable
		e.headline = headline
	}
	return e
}
