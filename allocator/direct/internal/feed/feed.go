// Package feed keeps a plan current with the servers of a namespace, and knows when it is not.
//
// It does the job of client-go's informer, which retries a lost API server
// without telling anyone, takes 45 s to notice a dead connection, and may hold
// a whole list in memory, pod templates and all.
package feed

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math"
	"net/http"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/allocrouter/allocrouter/allocator/direct/internal/apiserver"
	"github.com/allocrouter/allocrouter/allocator/direct/internal/gameserver"
	"github.com/allocrouter/allocrouter/allocator/direct/internal/plan"
)

// A quiet watch looks just like a dead one. So each is short, and resumes where
// the last one ended: a watch that neither ends nor speaks is broken.
const (
	watchTime  = 3 * time.Second
	maxSilence = watchTime + 3*time.Second
)

var retries = wait.Backoff{Duration: 100 * time.Millisecond, Factor: 2, Jitter: 0.5, Steps: math.MaxInt, Cap: 3 * time.Second}

var (
	errListing  = errors.New("the game servers are still being listed")
	errSilent   = fmt.Errorf("the watch was silent for %v", maxSilence)
	errCutShort = errors.New("the watch ended as soon as it began")
	errStalled  = errors.New("the Kubernetes API server has stopped answering")
)

// Feed is safe for concurrent use.
type Feed struct {
	// Namespace is "" for all.
	Namespace string

	api    *apiserver.Client
	plan   *plan.Plan
	logger *slog.Logger
	// listByPage changes with each list that fails: one from the cache may take longer than a request may. Only Run uses it.
	listByPage bool

	mu sync.Mutex
	// err is why the plan is not current.
	err error
	// version is how far the plan has every change. It is 0 while the servers must be listed.
	version uint64
	// written is the newest version of a server that an answer has shown, and so the watch must too.
	written uint64
	// changed is closed and replaced when err or version changes.
	changed chan struct{}

	// syncing is held by the one caller of Confirm who asks the API server for all. It guards the rest.
	syncing chan struct{}
	// syncedAt is when the last of them asked, and syncedTo the version that it was told.
	syncedAt time.Time
	syncedTo uint64
}

// New returns a Feed that is not current until Run has listed the servers.
func New(namespace string, api *apiserver.Client, into *plan.Plan, logger *slog.Logger) *Feed {
	return &Feed{
		Namespace: namespace, api: api, plan: into, logger: logger,
		err: errListing, changed: make(chan struct{}), syncing: make(chan struct{}, 1),
	}
}

// Run follows the servers until ctx ends.
func (f *Feed) Run(ctx context.Context) {
	backoff := retries
	var logged string
	for {
		began := time.Now()
		err := f.follow(ctx)
		if ctx.Err() != nil {
			return
		}
		if time.Since(began) > 2*maxSilence {
			backoff = retries
			logged = ""
		}
		f.update(func() {
			f.err = err
			if apiserver.Code(err) == http.StatusGone {
				f.version = 0
			}
		})
		if err.Error() != logged {
			logged = err.Error()
			f.logger.Warn("cannot follow the game servers", "namespace", cmp.Or(f.Namespace, "*"), "error", err)
		}
		select {
		case <-time.After(backoff.Step()):
		case <-ctx.Done():
			return
		}
	}
}

func (f *Feed) update(change func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	change()
	close(f.changed)
	f.changed = make(chan struct{})
}

func (f *Feed) currentVersion() uint64 {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.version
}

// someNamespace is one in which to try a request.
func (f *Feed) someNamespace() string { return cmp.Or(f.Namespace, "default") }

// follow returns when something fails.
func (f *Feed) follow(ctx context.Context) error {
	stored, err := f.checkAccess(ctx)
	if errors.Is(err, context.DeadlineExceeded) {
		f.api.Disconnect()
	}
	if err != nil {
		return err
	}
	if version := f.currentVersion(); version == 0 || version > stored { // versions go back when etcd is restored
		if err := f.list(ctx); err != nil {
			return err
		}
	}
	// One watch that breaks off is no outage. Writes are conditional, and a miss checks the plan for itself.
	for wasCut := false; ; {
		err := f.watch(ctx)
		if err != nil && (wasCut || errors.Is(err, errSilent) || apiserver.Code(err) != 0) {
			return err
		}
		wasCut = err != nil
	}
}

// checkAccess tries what allocating needs, and returns etcd's version.
func (f *Feed) checkAccess(ctx context.Context) (uint64, error) {
	if err := f.api.Ping(ctx, f.someNamespace()); err != nil {
		return 0, err
	}
	if err := f.api.CheckUpdate(ctx, f.someNamespace()); err != nil {
		return 0, err
	}
	return f.api.StoredVersion(ctx, f.someNamespace())
}

func (f *Feed) list(ctx context.Context) error {
	f.update(func() { f.version = 0 })
	listed := map[gameserver.Key]bool{}
	version, err := f.api.List(ctx, f.Namespace, !f.listByPage, func(s *gameserver.Server) {
		listed[s.Key] = true
		f.plan.Put(s)
	})
	if err != nil {
		f.listByPage = !f.listByPage
		return err
	}
	f.plan.Retain(f.Namespace, listed)
	f.update(func() { f.version, f.written = version, 0 })
	return nil
}

// watch runs one watch to its end.
func (f *Feed) watch(ctx context.Context) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	silence := time.AfterFunc(maxSilence, func() {
		cancel(errSilent)
		f.api.Disconnect()
	})
	defer silence.Stop()

	began, from := time.Now(), f.currentVersion()
	changes, err := f.api.Watch(ctx, f.Namespace, from, watchTime)
	if err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	defer changes.Close()
	// The API server first accepts a watch, and only then says that its version is too old.
	accepted := time.AfterFunc(2*quietTime, func() {
		f.update(func() {
			if ctx.Err() == nil {
				f.err = nil
			}
		})
	})
	defer accepted.Stop()
	for {
		change, err := changes.Next()
		switch {
		case errors.Is(err, io.EOF) && time.Since(began) < watchTime/3 && f.currentVersion() == from:
			return errCutShort
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return cmp.Or(context.Cause(ctx), err)
		case change.Deleted:
			f.plan.Delete(change.Server.Key)
		case change.Server != nil:
			f.plan.Observe(change.Server)
		}
		silence.Reset(maxSilence)
		f.update(func() { f.version = max(f.version, change.Version) })
	}
}
