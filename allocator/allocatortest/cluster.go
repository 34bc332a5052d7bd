// Package allocatortest runs fake Agones clusters, over real gRPC and mTLS.
//
// A [Cluster] answers as Agones' allocator does, keeps a ledger of its game
// servers for a test to check, and has faults to switch on. Give its
// [Cluster.Policy] and [Secrets] to a router, or dial [Cluster.Endpoints].
// On a [Network] it runs in memory, and so inside a testing/synctest bubble.
//
// Unlike Agones, it answers at once (but see [WithBatches]), has no REST port,
// and puts all servers on one node: of those that match equally, it takes the
// one that has matched longest, whatever the request's scheduling.
package allocatortest

import (
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/allocrouter/allocrouter/mtls"
	"github.com/allocrouter/allocrouter/policy"
)

// Cluster is one fake Agones cluster. Its methods are safe for concurrent use.
type Cluster struct {
	name      string
	config    config
	started   time.Time
	trust     *trust
	ledger    *ledger
	links     *links
	endpoints []*endpoint
	serving   sync.WaitGroup

	calls         atomic.Int64
	turns         atomic.Int64 // numbers the calls that are in no batch
	madeUp        atomic.Int64 // numbers the endless servers
	full          atomic.Bool
	delay         atomic.Int64 // a time.Duration
	repliesToLose atomic.Int64
}

// New starts a cluster that is closed when the test ends.
func New(tb testing.TB, name string, opts ...Option) *Cluster {
	tb.Helper()
	c, err := Start(name, opts...)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(c.Close)
	return c
}

// Start starts a cluster on a free loopback port, with a server CA and a client
// CA of its own. It has no game servers unless an option gives it some.
func Start(name string, opts ...Option) (*Cluster, error) {
	cfg := config{endpoints: 1, noServerCode: codes.ResourceExhausted}
	for _, opt := range opts {
		opt.apply(&cfg)
	}
	if cfg.endpoints < 1 {
		return nil, fmt.Errorf("starting fake cluster %q: it needs an endpoint, got WithEndpoints(%d)", name, cfg.endpoints)
	}
	c := &Cluster{name: name, config: cfg, started: time.Now(), ledger: newLedger(), links: newLinks()}
	c.AddServers(cfg.servers, GameServer{})
	for i := range cfg.endpoints {
		port, err := c.reservePort(i)
		if err != nil {
			c.Close()
			return nil, fmt.Errorf("starting fake cluster %q: %w", name, err)
		}
		c.endpoints = append(c.endpoints, &endpoint{cluster: c, port: port})
	}
	c.trust = newTrust(name, c.Endpoints())
	for _, e := range c.endpoints {
		if err := e.up(); err != nil {
			c.Close()
			return nil, fmt.Errorf("starting fake cluster %q: %w", name, err)
		}
	}
	return c, nil
}

func (c *Cluster) reservePort(i int) (port, error) {
	switch {
	case c.config.network == nil:
		return reserveLoopback()
	case i == 0:
		return c.config.network.reserve(c.name + ".test:443")
	default:
		return c.config.network.reserve(fmt.Sprintf("%s-%d.test:443", c.name, i+1))
	}
}

// Close cuts every connection and stops the cluster. The ledger stays readable.
func (c *Cluster) Close() {
	// Cut first: a silent link would hold up its server's goodbye.
	c.links.refuse(true)
	for _, e := range c.endpoints {
		e.close()
	}
	c.serving.Wait()
}

// Name returns the name that the cluster was started with.
func (c *Cluster) Name() string { return c.name }

// Endpoints returns the cluster's addresses, as host:port.
func (c *Cluster) Endpoints() []string {
	addresses := make([]string, len(c.endpoints))
	for i, e := range c.endpoints {
		addresses[i] = e.port.address()
	}
	return addresses
}

// Policy returns a policy that routes the namespace "default" to the same
// namespace in the cluster, with the Secret that has the cluster's name.
func (c *Cluster) Policy(priority int32, weight int64) policy.Policy {
	return policy.Policy{
		Name:            c.name,
		Namespace:       defaultNamespace,
		Priority:        priority,
		Weight:          weight,
		ClusterName:     c.name,
		Endpoints:       c.Endpoints(),
		TargetNamespace: defaultNamespace,
		SecretName:      c.name,
		ServerCA:        c.Secret().CA,
	}
}

// Secret returns the newest client certificate that the cluster accepts, with
// the CA of its server certificate.
func (c *Cluster) Secret() mtls.Secret { return c.trust.secret() }

// RenewSecret returns a new client certificate under a new client CA. The
// cluster goes on accepting the older ones.
func (c *Cluster) RenewSecret() mtls.Secret {
	c.trust.renew()
	return c.Secret()
}

// Secrets returns the clusters' present Secrets, as a source that never changes.
func Secrets(clusters ...*Cluster) mtls.Source {
	secrets := make([]mtls.Secret, len(clusters))
	for i, c := range clusters {
		secrets[i] = c.Secret()
	}
	return mtls.Static(secrets...)
}

// AddServers adds n copies of like. An empty namespace and nil labels, counters
// or lists take the values of [WithServers]. The copies are named "<name>-1",
// "<name>-2" and so on, after like if it has a name and else after the cluster.
func (c *Cluster) AddServers(n int, like GameServer) {
	c.ledger.add(n, like.withDefaults(c.name))
}

// Servers returns a copy of every game server, in the order they were added.
func (c *Cluster) Servers() []GameServer {
	return c.ledger.snapshot(func(*GameServer) bool { return true })
}

// Allocated returns those of [Cluster.Servers] that are allocated.
func (c *Cluster) Allocated() []GameServer {
	return c.ledger.snapshot(func(gs *GameServer) bool { return gs.Allocated })
}

// Release deletes a game server, as Agones does when its match is over.
func (c *Cluster) Release(name string) { c.ledger.remove(name) }

// Calls returns how many Allocate calls have arrived, lookups included.
func (c *Cluster) Calls() int { return int(c.calls.Load()) }

// Connections returns how many connections are open now.
func (c *Cluster) Connections() int { return c.links.count() }
