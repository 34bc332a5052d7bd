package feed

import (
	"context"
	"errors"
	"time"
)

const (
	// syncSpacing bounds the requests that misses cost the API server.
	syncSpacing = 5 * time.Millisecond
	// quietTime is how long a new watch must be silent to show that it has no backlog.
	quietTime = 25 * time.Millisecond
	// confirmTime is how long Confirm waits for the API server and the watch.
	confirmTime = 3 * time.Second
)

var errBehind = errors.New("the watch is behind the Kubernetes API server")

// Err returns why the plan is not being kept current, or nil.
func (f *Feed) Err() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.err == nil && f.api.Stalled() {
		return errStalled
	}
	return f.err
}

// Saw notes the version of a server that a write or a read has returned.
func (f *Feed) Saw(version uint64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.written = max(f.written, version)
}

// Confirm returns nil once the plan has every change that the API server had
// when it was called. Callers share its two small reads.
func (f *Feed) Confirm(ctx context.Context) error {
	asked := time.Now()
	ctx, cancel := context.WithTimeout(ctx, confirmTime)
	defer cancel()
	select {
	case f.syncing <- struct{}{}:
		defer func() { <-f.syncing }()
	case <-ctx.Done():
		return errStalled
	}
	if f.syncedAt.After(asked) {
		return nil
	}
	time.Sleep(syncSpacing - time.Since(f.syncedAt))
	began := time.Now()
	if err := f.sync(ctx); err != nil {
		return err
	}
	f.syncedAt = began
	return nil
}

func (f *Feed) sync(ctx context.Context) error {
	if err := f.api.Ping(ctx, f.someNamespace()); err != nil { // an API server that has lost etcd still serves its cache
		return err
	}
	latest, err := f.api.CachedVersion(ctx, f.someNamespace())
	if err != nil {
		return err
	}
	f.mu.Lock()
	written := f.written
	f.mu.Unlock()
	if err := f.reach(ctx, written); err != nil || latest == f.syncedTo {
		return err
	}
	briefly, cancel := context.WithTimeout(ctx, quietTime)
	defer cancel()
	err = f.reach(briefly, latest)
	if errors.Is(err, errBehind) {
		err = f.reachLastBefore(ctx, latest)
	}
	if err == nil {
		f.syncedTo = latest
	}
	return err
}

// reachLastBefore is for a version that may be another namespace's, which our
// watch would never reach. A second watch shows what ours has yet to deliver.
func (f *Feed) reachLastBefore(ctx context.Context, latest uint64) error {
	last := f.currentVersion()
	reading, stop := context.WithCancel(ctx)
	defer stop()
	backlog, err := f.api.Watch(reading, f.Namespace, last, watchTime)
	if err != nil {
		return err
	}
	defer backlog.Close()
	quiet := time.AfterFunc(quietTime, stop)
	defer quiet.Stop()
	for last < latest {
		change, err := backlog.Next()
		if err != nil && reading.Err() == nil {
			return err
		}
		if err != nil || change.Server == nil {
			break
		}
		last = change.Version
		quiet.Reset(quietTime)
	}
	if ctx.Err() != nil {
		return errBehind
	}
	return f.reach(ctx, last)
}

// reach waits until the plan has every change up to the version.
func (f *Feed) reach(ctx context.Context, version uint64) error {
	for {
		f.mu.Lock()
		reached, err, changed := f.version >= version, f.err, f.changed
		f.mu.Unlock()
		if reached || err != nil {
			return err
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return errBehind
		}
	}
}
