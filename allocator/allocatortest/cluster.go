// Package allocatortest runs fake Agones clusters, over real gRPC and mTLS.
//
// A [Cluster] answers as Agones' allocator does, keeps a ledger of its game
// servers for a test to check, and has faults to switch on. Give its
// [Cluster.Policy] and [Secrets] to a router, or dial [Cluster.Endpoints].
// [WithDirect] makes it the in-process allocator instead.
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

	"github.com/allocrouter/allocrouter/mtls"
	"github.com/allocrouter/allocrouter/policy"
)

// Cluster is one fake Agones cluster. Its methods are safe for concurrent use.
type Cluster struct {
	name         string
	config       config
	version      version
	started      time.Time
	certificates *certificates
	ledger       *ledger
	conns        *connSet
	endpoints    []*endpoint
	replicas     []*replica
	serving      sync.WaitGroup
	closeOnce    sync.Once
	closed       chan struct{}

	scans         atomic.Int64
	unbatched     atomic.Int64 // numbers the calls that are in no batch
	invented      atomic.Int64 // numbers the endless servers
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
	c := &Cluster{
		name:    name,
		config:  newConfig(opts),
		started: time.Now(),
		ledger:  newLedger(),
		conns:   newConnSet(),
		closed:  make(chan struct{}),
	}
	if err := c.start(); err != nil {
		c.Close()
		return nil, fmt.Errorf("starting fake cluster %q: %w", name, err)
	}
	return c, nil
}

func (c *Cluster) start() error {
	if c.config.endpoints < 1 {
		return fmt.Errorf("it needs an endpoint, got WithEndpoints(%d)", c.config.endpoints)
	}
	if c.config.replicas < 1 {
		return fmt.Errorf("it needs a replica, got WithReplicas(%d)", c.config.replicas)
	}
	var err error
	c.version, err = parseVersion(c.config.version)
	if err != nil {
		return err
	}
	if c.config.replicas > 1 {
		c.ledger.contention = &contention{lastLostIn: map[*replica]int64{}}
	}
	c.ledger.watch = c.config.watch
	c.AddServers(c.config.servers, GameServer{})

	for range c.config.endpoints {
		if err := c.addEndpoint(); err != nil {
			return err
		}
	}
	if c.config.direct {
		c.SetDirect(true, c.config.directReplicas...)
	}
	c.certificates = newCertificates(c.name, c.Endpoints())
	for _, e := range c.endpoints {
		if err := e.up(); err != nil {
			return err
		}
	}
	return nil
}

func (c *Cluster) addEndpoint() error {
	port, err := c.reservePort(len(c.endpoints))
	if err != nil {
		return err
	}
	e := &endpoint{cluster: c, port: port}
	for range c.config.replicas {
		r := &replica{index: len(c.replicas)}
		c.replicas = append(c.replicas, r)
		e.replicas = append(e.replicas, r)
	}
	c.endpoints = append(c.endpoints, e)
	return nil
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
	c.closeOnce.Do(func() { close(c.closed) })
	// Cut first: a silent connection would hold up its server's goodbye.
	c.conns.refuse(true)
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
func (c *Cluster) Secret() mtls.Secret { return c.certificates.secret() }

// RenewSecret returns a new client certificate under a new client CA. The
// cluster goes on accepting the older ones.
func (c *Cluster) RenewSecret() mtls.Secret {
	c.certificates.renew()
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
// With an n of 0, it makes their fleet exist.
func (c *Cluster) AddServers(n int, like GameServer) {
	if like.ReadyAt.IsZero() {
		like.ReadyAt = time.Now()
	}
	if like.Allocated {
		like.Matches = max(like.Matches, 1)
	}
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

// Server returns a copy of one game server.
func (c *Cluster) Server(name string) (gs GameServer, ok bool) { return c.ledger.get(name) }

// Calls returns how many Allocate calls have arrived, lookups included.
func (c *Cluster) Calls() int {
	calls := 0
	for _, r := range c.replicas {
		calls += int(r.calls.Load())
	}
	return calls
}

// Scans returns how many selectors the cluster has scanned its servers for: each
// selector of each request, and again when it retries. Agones spends most of its
// CPU there, so this measures what a client costs it.
func (c *Cluster) Scans() int { return int(c.scans.Load()) }

// Connections returns how many connections are open now.
func (c *Cluster) Connections() int { return len(c.conns.list()) }
