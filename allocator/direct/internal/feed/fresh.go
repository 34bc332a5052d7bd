package feed

import (
	"context"
	"errors"
	"time"
)

// pingSpacing bounds the requests that misses cost the API server.
const pingSpacing = 5 * time.Millisecond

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

// Confirm returns nil if the API server has answered since that time, and the
// watch has shown every write that we know of. It costs at most one small read,
// which callers share. Another's write of the last few milliseconds can still be missing.
func (f *Feed) Confirm(ctx context.Context, since time.Time) error {
	if err := f.ping(ctx, since); err != nil {
		return err
	}
	f.mu.Lock()
	written := f.written
	f.mu.Unlock()
	return f.reach(ctx, written)
}

func (f *Feed) lastHeard() time.Time {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.heard
}

func (f *Feed) ping(ctx context.Context, since time.Time) error {
	if f.lastHeard().After(since) {
		return nil
	}
	select {
	case f.pinging <- struct{}{}:
		defer func() { <-f.pinging }()
	case <-ctx.Done():
		return errStalled
	}
	heard := f.lastHeard()
	if heard.After(since) {
		return nil
	}
	time.Sleep(pingSpacing - time.Since(heard))
	sent := time.Now()
	if err := f.api.Ping(ctx, f.someNamespace()); err != nil {
		return err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.heard = sent
	return nil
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
