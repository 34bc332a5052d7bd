package main

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/allocrouter/allocrouter/allocator"
)

// openStore tries for as long as --store-wait, unless the fault is one that waiting cannot mend, such as a wrong password.
func openStore(ctx context.Context, f *flags) (options []allocator.Option, closeStore func(), err error) {
	giveUp := time.Now().Add(f.storeWait)
	for {
		options, closeStore, err = f.store.Open(ctx) // it takes some seconds to time out
		if !errors.Is(err, context.DeadlineExceeded) || time.Now().After(giveUp) {
			return options, closeStore, err
		}
		slog.Warn("waiting for the store", "error", err)
	}
}
