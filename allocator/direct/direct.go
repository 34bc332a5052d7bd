// Package direct allocates game servers in this process, in place of Agones'
// allocator. It watches the GameServers, chooses from an index and writes at
// once, so an allocation takes the time of one write to the Kubernetes API server.
//
// Give an [Allocator] to allocator.WithLocal, or use it alone. Any number can
// run beside each other and beside Agones' own. It needs permission to get,
// list, watch and patch gameservers.agones.dev, to list and watch
// fleets.agones.dev, and to create events.
//
// It also tells a Router what has become of an allocation, gives one back, and
// reports capacity: it is an allocationpb.ClusterServiceServer.
package direct

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/rest"

	"github.com/allocrouter/allocrouter/allocator/direct/internal/apiserver"
	"github.com/allocrouter/allocrouter/allocator/direct/internal/capacity"
	"github.com/allocrouter/allocrouter/allocator/direct/internal/feed"
	"github.com/allocrouter/allocrouter/allocator/direct/internal/plan"
)

// AllNamespaces stands for every namespace, in the list that [New] takes.
const AllNamespaces = "*"

const (
	// maxCalls bounds the calls in progress. More are refused as contention.
	maxCalls = 4096
	// maxRequests bounds the writes in flight. More would only queue in the API server, and be blind to other replicas for longer.
	maxRequests = 16
	// closeTime is how long Close lets writes settle and events leave.
	closeTime = 2 * time.Second
)

// Allocator is an [allocationpb.AllocationServiceClient] for one cluster. It is
// safe for concurrent use.
type Allocator struct {
	plan   *plan.Plan
	tally  *capacity.Tally
	feeds  []*feed.Feed
	api    *apiserver.Client
	writer *writer
	report *reporter

	// calls has a unit for each call in progress. Close takes them all.
	calls *semaphore.Weighted
	// open ends when Close begins, and running when it has waited long enough.
	open, running context.Context
	refuse, stop  context.CancelFunc
	tasks         sync.WaitGroup
	closeOnce     sync.Once
}

// New returns an Allocator for the namespaces of the cluster that config leads
// to. It lists the game servers in the background, and keeps trying until it is
// closed: see [Allocator.WaitReady].
//
// It takes the address and the credentials from config, but not the rate limit or the timeout.
func New(config *rest.Config, namespaces []string, opts ...Option) (*Allocator, error) {
	if config == nil {
		return nil, errors.New("direct: the config is nil")
	}
	watched, err := namespacesToWatch(namespaces)
	if err != nil {
		return nil, fmt.Errorf("direct: %w", err)
	}
	settings, err := newSettings(opts)
	if err != nil {
		return nil, fmt.Errorf("direct: %w", err)
	}
	api, err := apiserver.New(config)
	if err != nil {
		return nil, fmt.Errorf("direct: %w", err)
	}
	tally := capacity.New()
	a := &Allocator{plan: plan.New(tally), tally: tally, api: api, calls: semaphore.NewWeighted(maxCalls)}
	a.report, err = newReporter(settings, api, a.plan)
	if err != nil {
		return nil, fmt.Errorf("direct: %w", err)
	}
	a.running, a.stop = context.WithCancel(context.Background())
	a.open, a.refuse = context.WithCancel(a.running)
	a.writer = &writer{
		api: api, report: a.report, running: a.running,
		requests: semaphore.NewWeighted(maxRequests), rate: rate.NewLimiter(settings.writeRate, settings.writeBurst),
	}
	for _, namespace := range watched {
		f := feed.New(namespace, api, a.plan, settings.logger)
		a.feeds = append(a.feeds, f)
		a.tasks.Go(func() { f.Run(a.running) })
		a.tasks.Go(func() { feed.FollowFleets(a.running, namespace, api, tally, settings.logger) })
	}
	a.tasks.Go(func() { a.report.sendEvents(a.running) })
	return a, nil
}

// namespacesToWatch returns "" alone for all.
func namespacesToWatch(namespaces []string) ([]string, error) {
	if len(namespaces) == 0 {
		return nil, fmt.Errorf("name the namespaces of the game servers, or %q for all", AllNamespaces)
	}
	for _, namespace := range namespaces {
		if namespace != AllNamespaces && !isNamespace(namespace) {
			return nil, fmt.Errorf("%q is not the name of a namespace", namespace)
		}
	}
	if slices.Contains(namespaces, AllNamespaces) {
		return []string{""}, nil
	}
	return slices.Compact(slices.Sorted(slices.Values(namespaces))), nil
}

func isNamespace(name string) bool { return len(validation.IsDNS1123Label(name)) == 0 }

// Ready returns nil while the index of every namespace is current. Otherwise it
// returns the error that Allocate would, which says what to change. It does no I/O.
func (a *Allocator) Ready() error {
	for _, f := range a.feeds {
		if err := a.check(f); err != nil {
			return err
		}
	}
	return nil
}

// WaitReady waits until Ready returns nil. If ctx ends first, it returns Ready's error.
func (a *Allocator) WaitReady(ctx context.Context) error {
	for poll := time.Tick(10 * time.Millisecond); ; <-poll {
		if err := a.Ready(); err == nil || ctx.Err() != nil || a.open.Err() != nil {
			return err
		}
	}
}

func (a *Allocator) check(f *feed.Feed) error {
	if a.open.Err() != nil {
		return errClosed
	}
	if err := f.Err(); err != nil {
		return nothingTakenError(f.Namespace, err)
	}
	return nil
}

// currentFeed returns the feed of a namespace, or why its index cannot be used.
func (a *Allocator) currentFeed(namespace string) (*feed.Feed, error) {
	for _, f := range a.feeds {
		if f.Namespace == namespace || f.Namespace == "" {
			return f, a.check(f)
		}
	}
	return nil, unwatchedError(namespace)
}

// Close refuses new calls, gives those in progress two seconds to finish, and
// ends the watches. Close a Router that uses the Allocator first.
func (a *Allocator) Close() error {
	a.closeOnce.Do(func() {
		a.refuse()
		deadline := time.AfterFunc(closeTime, a.stop)
		defer deadline.Stop()
		_ = a.calls.Acquire(context.Background(), maxCalls) // it fails only with its context
		a.report.flushEvents()
		a.stop()
		a.tasks.Wait()
		a.api.Disconnect()
	})
	return nil
}
