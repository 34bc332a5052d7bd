package redisstore

import (
	"context"
	"errors"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/valkey-io/valkey-go"
)

const (
	// A connection is pinged when it has been silent for pingInterval, and is
	// dropped if it then stays silent for networkTimeout.
	pingInterval   = time.Second
	networkTimeout = 2 * time.Second
	// topologyInterval is how often Sentinels or Cluster nodes are asked for the
	// primaries. A primary that was replaced does not always say so.
	topologyInterval = time.Second
	maxRedirects     = 5
	bufferSize       = 32 << 10
)

// client is a connection to the store, whatever its topology.
type client struct {
	valkey.Client
	redialer *redialer
}

// newClient connects to the servers that option names.
func newClient(ctx context.Context, option valkey.ClientOption) (*client, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	// The client sends a script again only after a reply that says it did not run
	// (MOVED, ASK, NOSCRIPT). Setting ConnLifetime would break that.
	option.DisableRetry = true
	option.DisableCache = true
	// All calls share one connection to each server, which a timeout leaves open.
	option.AlwaysPipelining = true
	option.PipelineMultiplex = -1
	option.ReadBufferEachConn = bufferSize
	option.WriteBufferEachConn = bufferSize
	option.Dialer = net.Dialer{Timeout: networkTimeout, KeepAlive: pingInterval}
	redialer := new(redialer)
	option.DialCtxFn = redialer.dial
	option.ConnWriteTimeout = networkTimeout
	option.Sentinel.Dialer = option.Dialer
	option.Sentinel.TLSConfig = option.TLSConfig
	option.Sentinel.TopologyRefreshInterval = topologyInterval
	option.ClusterOption.ShardsRefreshInterval = topologyInterval
	option.ClusterOption.MaxMovedRedirections = maxRedirects
	option.InitAddress = slices.Clone(option.InitAddress)

	type result struct {
		client valkey.Client
		err    error
	}
	done := make(chan result)
	go func() {
		client, err := valkey.NewClient(option)
		select {
		case done <- result{client, err}:
		case <-ctx.Done():
			if err == nil {
				client.Close()
			}
		}
	}()
	select {
	case r := <-done:
		return &client{r.client, redialer}, withoutArguments(r.err)
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// run runs a script that returns a list of strings.
//
// The client ignores ctx while another call is connecting, and while its queue
// is full, so it gets a goroutine. That ends when the connection is dropped.
func (c *client) run(ctx context.Context, script *valkey.Lua, keys []string, args ...string) ([]string, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	done := make(chan valkey.ValkeyResult, 1)
	go func() { done <- script.Exec(ctx, c.Client, keys, args) }()
	select {
	case result := <-done:
		reply, err := result.AsStrSlice()
		if err != nil {
			return nil, c.failed(withoutArguments(err))
		}
		return reply, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// failed acts on a script's error, and returns it with its remedy.
func (c *client) failed(err error) error {
	// Sentinels and Clusters say where the primary is, and the client follows them.
	if wrongNode.MatchString(err.Error()) && c.Mode() == valkey.ClientModeStandalone {
		c.redialer.hangUp()
	}
	return withFix(err)
}

// withoutArguments cuts the arguments that a server quotes when it does not
// know a command. If that command is AUTH, they hold the password.
func withoutArguments(err error) error {
	if err == nil {
		return nil
	}
	message, _, quoted := strings.Cut(err.Error(), ", with args beginning with")
	if quoted {
		return errors.New(message)
	}
	return err
}
