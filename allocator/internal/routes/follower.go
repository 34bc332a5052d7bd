package routes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/internal/backend"
	"github.com/allocrouter/allocrouter/allocator/internal/telemetry"
	"github.com/allocrouter/allocrouter/mtls"
	"github.com/allocrouter/allocrouter/policy"
	"github.com/allocrouter/allocrouter/transport"
)

// secretGrace is how long a change that leaves a policy without its Secret is
// held back. One edit often changes both, and the two sources report apart.
const secretGrace = 300 * time.Millisecond

// Config is what a Follower follows, and how it connects.
type Config struct {
	Policies policy.Source
	// Secrets may be nil.
	Secrets mtls.Source
	// Namespace is that of policies that name none.
	Namespace string
	Local     Local
	Pool      transport.Config
	Logger    *slog.Logger
	Telemetry *telemetry.Telemetry
	// Settings is the rest of the configuration, for the Snapshot's hash.
	Settings string
}

// Local is the allocator that policies without endpoints stand for: a Client,
// an Address to dial, or neither.
type Local struct {
	Client  allocationpb.AllocationServiceClient
	Address string
	TLS     policy.TLS
	Secrets mtls.Source
}

// Follower keeps a Snapshot up to date, and owns its connections.
type Follower struct {
	config      Config
	pool        *transport.Pool
	localClient *backend.Client
	snapshot    atomic.Pointer[Snapshot]

	lifetime context.Context
	stop     context.CancelFunc
	watchers sync.WaitGroup
}

// Follow returns once there is a first Snapshot, which ctx bounds the wait for.
func Follow(ctx context.Context, config Config) (*Follower, error) {
	if config.Policies == nil {
		return nil, errors.New("the policy source is nil")
	}
	f := &Follower{config: config, pool: transport.NewPool(config.Pool), localClient: backend.NewClient(config.Local.Client)}
	f.lifetime, f.stop = context.WithCancel(context.WithoutCancel(ctx))
	f.snapshot.Store(&Snapshot{Replaced: make(chan struct{})})
	if err := f.start(ctx); err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}

// Snapshot returns what is in force.
func (f *Follower) Snapshot() *Snapshot { return f.snapshot.Load() }

// Close stops following, and closes every connection once its calls are over.
func (f *Follower) Close() {
	f.stop()
	f.watchers.Wait()
	f.pool.Close()
}

func (f *Follower) start(ctx context.Context) error {
	var in inputs
	changes := make(chan func())
	starts := []<-chan error{
		watch(f, "policies", f.config.Policies.Watch, changes, func(update policy.Update) { in.policies = update }),
		watch(f, "credentials", orNoSecrets(f.config.Secrets).Watch, changes, in.secrets.set),
		watch(f, "the local allocator's credentials", orNoSecrets(f.config.Local.Secrets).Watch, changes, in.local.set),
	}
	for len(starts) > 0 {
		select {
		case change := <-changes:
			change()
		case err := <-starts[0]:
			if err != nil {
				return err
			}
			starts = starts[1:]
		case <-ctx.Done():
			return fmt.Errorf("waiting for policies and credentials: %w", ctx.Err())
		}
	}
	first := f.compile(&in)
	if len(first.Routes) == 0 && len(first.Problems) > 0 {
		return fmt.Errorf("no usable policy: %w", errors.Join(first.Problems...))
	}
	f.install(first)
	f.watchers.Go(func() { f.reload(&in, changes) })
	return nil
}

func orNoSecrets(source mtls.Source) mtls.Source {
	if source == nil {
		return mtls.Static()
	}
	return source
}

type watchFunc[U policy.Update | mtls.Update] func(context.Context, func(U)) error

// watch runs a source and passes its updates to whoever receives from changes.
// The returned channel gets nil after the first, or why there will be none.
func watch[U policy.Update | mtls.Update](f *Follower, what string, run watchFunc[U], changes chan<- func(), take func(U)) <-chan error {
	started := make(chan error, 2)
	f.watchers.Go(func() {
		updated := false
		err := run(f.lifetime, func(update U) {
			select {
			case changes <- func() { take(update) }:
			case <-f.lifetime.Done():
			}
			if !updated {
				updated = true
				started <- nil
			}
		})
		if !updated {
			started <- fmt.Errorf("reading %s: %w", what, cmp.Or(err, errors.New("the source ended without an update")))
		} else if err != nil && f.lifetime.Err() == nil {
			f.config.Logger.Error("no longer watching "+what+"; the last ones stay in force", "error", err)
		}
	})
	return started
}

func (f *Follower) reload(in *inputs, changes <-chan func()) {
	var grace <-chan time.Time
	for {
		overdue := false
		select {
		case change := <-changes:
			change()
		case <-grace:
			overdue = true
		case <-f.lifetime.Done():
			return
		}
		next := f.compile(in)
		if overdue || !next.losesSecretSince(f.Snapshot()) {
			grace = nil
			f.install(next)
		} else if grace == nil {
			grace = time.After(secretGrace)
		}
	}
}
