package board

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/allocrouter/allocrouter/allocator/store"
)

// settleTime is how long the other routers need to notice that the store is back or empty, and to write again.
const settleTime = 3 * heartbeat

var (
	errSettling = errors.New("the store has just come back or lost its records")
	errSilent   = errors.New("a router has stopped writing to the store")
)

// View is the values on a board. Its maps and bytes are shared, and must not be changed.
type View struct {
	// Own is this router's latest value.
	Own []byte
	// Others has the other routers' values that are not empty, by router. One is at most
	// two periods old, or a Lifetime and a period if its router has died.
	Others map[string][]byte
	// Incomplete is why Others may lack a router's value, or nil. What it does have is fresh.
	Incomplete error
}

// reader is the last read of the other routers' values.
type reader struct {
	turn chan struct{} // a lock that a caller can stop waiting for
	view View
	at   time.Time
	// tellsLosses is set once a record has had a WholeFor. Not every store reports that, and then a zero means nothing.
	tellsLosses bool
}

// Read returns the values on the board. It asks the store at most once a period,
// for the roster and then for each router on it. Nothing is read unless it is called.
func (b *Board) Read(ctx context.Context) View {
	if !b.config.Store.HasStore() {
		return View{Own: b.ownValue()}
	}
	select {
	case b.reader.turn <- struct{}{}:
		defer func() { <-b.reader.turn }()
	case <-ctx.Done():
		return View{Own: b.ownValue(), Incomplete: ctx.Err()}
	}
	view := b.reader.view
	if now := time.Now(); now.Sub(b.reader.at) >= b.config.Period {
		view = b.readOthers(ctx)
		if ctx.Err() == nil {
			b.reader.view = view
			b.reader.at = now
		}
	}
	view.Own = b.ownValue()
	return view
}

func (b *Board) readOthers(ctx context.Context) View {
	roster, err := b.config.Store.Load(ctx, b.roster.id)
	if err != nil {
		return View{Incomplete: fmt.Errorf("the store is away: %w", err)}
	}
	names := namesIn(roster)
	view := View{Others: map[string][]byte{}}
	switch {
	case b.isSettling(roster):
		view.Incomplete = errSettling
	case len(names) >= maxRouters:
		view.Incomplete = errRosterFull
		names = names[:maxRouters]
	}

	names = slices.DeleteFunc(names, func(name string) bool { return name == b.config.Router })
	records, errs := b.loadAll(ctx, names)
	var silent []string
	for i, name := range names {
		switch value := records[i].Value; {
		case errs[i] != nil:
			view.Incomplete = fmt.Errorf("the store is away: %w", errs[i])
		case len(value) == 0:
			silent = append(silent, name)
		case value[0] != format:
			view.Incomplete = fmt.Errorf("router %s writes format %d", name, value[0])
		case len(value) > 1:
			view.Others[name] = value[1:]
		}
	}
	if len(silent) > 0 {
		view.Incomplete = errSilent
		_ = b.roster.Remove(ctx, silent...) // if it fails, the next read does it
	}
	return view
}

func (b *Board) loadAll(ctx context.Context, routers []string) ([]store.Record, []error) {
	records := make([]store.Record, len(routers))
	errs := make([]error, len(routers))
	var loads sync.WaitGroup
	for i, router := range routers {
		loads.Go(func() { records[i], errs[i] = b.config.Store.Load(ctx, recordID(b.config.Topic, router)) })
	}
	loads.Wait()
	return records, errs
}

// isSettling reports whether routers may be missing from the roster because of what has happened to the store.
func (b *Board) isSettling(roster store.Record) bool {
	b.reader.tellsLosses = b.reader.tellsLosses || roster.WholeFor > 0
	if b.reader.tellsLosses && roster.WholeFor < settleTime {
		return true
	}
	link := b.config.Store
	return link.BackFor() < settleTime || time.Since(link.Status().LostAt) < settleTime
}
