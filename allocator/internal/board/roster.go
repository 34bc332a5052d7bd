package board

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/allocrouter/allocrouter/allocator/internal/storelink"
	"github.com/allocrouter/allocrouter/allocator/store"
)

const (
	maxRouters   = 256
	rosterExpiry = 10 * time.Minute
	// maxSwaps bounds one change of the roster. Each swap that loses is another router's that won.
	maxSwaps = 16
)

var (
	errRosterFull = errors.New("too many routers share the store")
	errRosterBusy = errors.New("other routers kept changing the roster")
)

// roster is the record that names the routers which have a value.
type roster struct {
	link *storelink.Link
	id   store.ID
}

func namesIn(record store.Record) []string { return strings.Fields(string(record.Value)) }

// add puts a router on the roster. With renew it writes even if the name is there.
func (r roster) add(ctx context.Context, router string, renew bool) error {
	record, err := r.link.Load(ctx, r.id)
	for range maxSwaps {
		names := namesIn(record)
		switch listed := slices.Contains(names, router); {
		case err != nil, listed && !renew:
			return err
		case !listed && len(names) >= maxRouters:
			return errRosterFull
		case !listed:
			names = append(names, router)
		}
		var swapped bool
		if record, swapped, err = r.swap(ctx, record, names); swapped {
			return nil
		}
	}
	return errRosterBusy
}

func (r roster) remove(ctx context.Context, routers ...string) error {
	record, err := r.link.Load(ctx, r.id)
	for range maxSwaps {
		names := namesIn(record)
		rest := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return slices.Contains(routers, name) })
		if err != nil || len(rest) == len(names) {
			return err
		}
		var swapped bool
		if record, swapped, err = r.swap(ctx, record, rest); swapped {
			return nil
		}
	}
	return errRosterBusy
}

func (r roster) swap(ctx context.Context, old store.Record, names []string) (store.Record, bool, error) {
	return r.link.Swap(ctx, r.id, old.Version, store.Write{Value: []byte(strings.Join(names, " ")), Expiry: rosterExpiry})
}
