package cli

import (
	"cmp"
	"context"
	"errors"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/examples/internal/storeflags"
	"github.com/allocrouter/allocrouter/internal/wire"
)

const (
	// storeVariable keeps a password out of the arguments.
	storeVariable     = "ALLOCCTL_STORE"
	defaultOrphanWait = 5 * time.Second
)

// caller makes calls through policies or at one endpoint.
type caller interface {
	// allocate stops waiting for capacity when interrupted ends, and otherwise lets the call finish.
	allocate(ctx, interrupted context.Context, req *allocationpb.AllocationRequest, options wire.Options) *allocation
	find(ctx context.Context, namespace, key string) *keyResult
	release(ctx context.Context, namespace, key string) *keyResult
	// close returns the servers that may have been taken for nobody.
	close(context.Context) []orphan
}

// callerFlags are the flags that make a caller.
type callerFlags struct {
	destination
	store   storeflags.Flags
	timeout time.Duration
}

func (f *callerFlags) register(cmd *cobra.Command) {
	f.destination.register(cmd)
	f.store.Register(cmd.Flags(), storeVariable)
	cmd.Flags().DurationVar(&f.timeout, "timeout", 30*time.Second, "the longest that one call may take, besides any wait for capacity")
}

func (f *callerFlags) storeURL() string { return cmp.Or(f.store.URL, os.Getenv(storeVariable)) }

func (f *callerFlags) validate() error {
	switch {
	case f.timeout <= 0:
		return errors.New("--timeout must be above 0")
	case f.endpoint != "" && f.store != (storeflags.Flags{}):
		return errors.New("--store and --key-lifetime need policies; an --endpoint has its own store")
	}
	return f.store.Check()
}

func (f *callerFlags) connect(ctx context.Context, orphanWait time.Duration, out *output) (caller, error) {
	if f.endpoint != "" {
		return newDirect(ctx, &f.destination, out)
	}
	policies, secrets, err := f.open()
	if err != nil {
		return nil, err
	}
	config := routedConfig{store: f.store, timeout: f.timeout, orphanWait: orphanWait}
	config.store.URL = f.storeURL()
	return newRouted(ctx, policies, secrets, config, out)
}
