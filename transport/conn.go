package transport

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
)

const (
	// dialTimeout covers DNS, TCP, TLS and the first health check.
	dialTimeout = 3 * time.Second
	// maxAge is how long a connection serves. Renewing it picks up new DNS
	// answers and new replicas.
	maxAge = 5 * time.Minute
	// windowSize is fixed because estimating it costs pings, which Agones counts against us.
	windowSize = 1 << 20
	// readBufferSize is small because TLS has a buffer of its own.
	readBufferSize = 4 << 10
	// retired is the bit of conn.calls that says no further call may start.
	retired = 1 << 40
)

// conn is a gRPC channel that lives as long as its one network connection.
type conn struct {
	channel *grpc.ClientConn
	socket  *socket
	expires time.Time
	// draining is set on a connection whose server was shutting down when it opened.
	draining bool
	// caveat is why the first health check failed, on a connection that may serve all the same.
	caveat *Error
	// firstProbe is the index in probes at which a health check starts.
	firstProbe atomic.Int32

	load  load
	calls atomic.Int64
	// silent is set once the peer is found dead.
	silent atomic.Bool
	// hung is set once the peer, though alive, is found to answer no calls.
	hung atomic.Bool
	// lacksUntil is set once the peer is found to lack the service of CallOptional.
	lacksUntil atomic.Pointer[time.Time]
	// askedAt is when we began to wait for the peer to speak.
	askedAt moment
	// unused ends once the connection is retired and its last call is over.
	unused     context.Context
	markUnused context.CancelFunc
}

func newConn(target Target, extra []grpc.DialOption) (*conn, *Error) {
	fail := func(err error) (*conn, *Error) {
		return nil, &Error{Stage: StageConnect, Address: target.Address, Err: err, Fix: "correct the target or the dial options"}
	}
	if target.TLS == nil && !target.Plaintext {
		return fail(errors.New("the target has no TLS configuration and is not marked as plaintext"))
	}
	socket := newSocket(target)
	options := []grpc.DialOption{
		grpc.WithStaticStreamWindowSize(windowSize),
		grpc.WithStaticConnWindowSize(windowSize),
		grpc.WithReadBufferSize(readBufferSize),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: backoff.DefaultConfig, MinConnectTimeout: 2 * dialTimeout}),
	}
	if target.Token != "" {
		options = append(options, grpc.WithPerRPCCredentials(tokenCredentials(target.Token)))
	}
	if !socket.proxied() {
		options = append(options, grpc.WithContextDialer(socket.dial))
	}
	if !target.Plaintext && target.TLS.ServerName != "" {
		options = append(options, grpc.WithAuthority(target.TLS.ServerName))
	}
	// These come last so that nothing undoes them: a retry by gRPC could allocate twice.
	options = append(options, extra...)
	options = append(options,
		grpc.WithTransportCredentials(socket), grpc.WithDisableRetry(), grpc.WithDisableServiceConfig(), grpc.WithIdleTimeout(0))
	channel, err := grpc.NewClient("passthrough:///"+strings.ReplaceAll(target.Address, "%", "%25"), options...)
	if err != nil {
		return fail(err)
	}
	c := &conn{channel: channel, socket: socket, expires: time.Now().Add(maxAge - rand.N(maxAge/5))}
	c.askedAt.mark()
	c.unused, c.markUnused = context.WithCancel(context.Background())
	return c, nil
}

// open connects and proves that the peer accepts us and speaks gRPC. It closes
// c if not.
func (c *conn) open(ctx context.Context) *Error {
	ctx, cancel := withRunningTimeout(ctx, dialTimeout)
	defer cancel()
	sent, err := c.checkHealth(ctx)
	reply, _ := asHTTPReply(err)
	c.draining = errors.Is(err, errDraining)
	switch {
	case err == nil:
	case c.draining:
		c.caveat = drainingError(c.socket.target.Address)
	case reply.deniesAccess(): // calls may bring credentials of their own
		c.caveat = c.socket.diagnose(sent, err)
	default:
		failure := c.socket.diagnose(sent, err)
		c.socket.close()
		c.close()
		return failure
	}
	// gRPC lets calls through before it reports Ready, and any other state means "ended" to us.
	c.channel.WaitForStateChange(ctx, connectivity.Connecting)
	return nil
}

// invoke makes one call and reports whether it may have reached the peer. The
// status code cannot tell; gRPC fills in the peer only once a stream is open.
func (c *conn) invoke(ctx context.Context, method string, req, reply any, opts []grpc.CallOption) (sent bool, err error) {
	var remote peer.Peer
	opts = slices.Concat(opts, []grpc.CallOption{grpc.Peer(&remote), grpc.WaitForReady(false)})
	err = c.channel.Invoke(ctx, method, req, reply, opts...)
	if err == nil {
		return true, nil
	}
	return remote.Addr != nil && !c.triedToRedial(err), err
}

// triedToRedial reports whether gRPC tried to redial for this call, which it does
// only for one that the server is known not to have processed. The text alone is
// no proof: the peer may be a proxy that passes on its own troubles.
func (c *conn) triedToRedial(err error) bool {
	cause, ours := strings.CutPrefix(status.Convert(err).Message(), `connection error: desc = "transport: `)
	// A dialer that is not the socket's fails in its own words.
	dialFailed := strings.HasPrefix(cause, "Error while dialing") || strings.Contains(cause, errNoRedial.Error())
	return ours && dialFailed && !c.ready()
}

func (c *conn) ready() bool { return c.channel.GetState() == connectivity.Ready }

// acquire counts a call in, unless the connection is retired.
func (c *conn) acquire() bool {
	for {
		calls := c.calls.Load()
		if calls&retired != 0 {
			return false
		}
		swapped := c.calls.CompareAndSwap(calls, calls+1)
		if !swapped {
			continue
		}
		if calls == 0 && c.askedAt.get() <= c.socket.heardAt.get() {
			c.askedAt.mark()
		}
		return true
	}
}

func (c *conn) release() {
	left := c.calls.Add(-1)
	if left == retired {
		c.markUnused()
	}
}

func (c *conn) busy() bool { return c.calls.Load()&^retired > 0 }

// retire lets the calls in flight finish and takes no more.
func (c *conn) retire() {
	before := c.calls.Or(retired)
	if before == 0 {
		c.markUnused()
	}
}

func (c *conn) close() {
	// The goodbye to a peer that does not read would hold Close for seconds.
	force := time.AfterFunc(100*time.Millisecond, c.socket.close)
	defer force.Stop()
	_ = c.channel.Close()
	c.markUnused()
}
