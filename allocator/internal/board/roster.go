package board

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/allocrouter/allocrouter/allocator/internal/storelink"
	"github.com/allocrouter/allocrouter/allocator/store"
)

const (
	rosterExpiry = 10 * time.Minute
	// maxSwaps bounds one change of the roster. Each swap that loses is another router's that won.
	maxSwaps = 16
)

var (
	errRosterFull = errors.New("the roster is full")
	errRosterBusy = errors.New("other routers kept changing the roster")
)

// Roster is a record that lists names, which have no spaces. It is safe for concurrent use.
type Roster struct {
	link  *storelink.Link
	id    store.ID
	limit int
	// renewedAt is when this router last put off its expiry, in Unix seconds.
	renewedAt atomic.Int64
}

// NewRoster returns the roster of a topic, which holds up to limit names.
func NewRoster(link *storelink.Link, topic string, limit int) *Roster {
	return &Roster{link: link, id: recordID(topic, ""), limit: limit}
}

// Names returns the names on the roster.
func (r *Roster) Names(ctx context.Context) ([]string, error) {
	record, err := r.link.Load(ctx, r.id)
	return namesIn(record), err
}

func namesIn(record store.Record) []string { return strings.Fields(string(record.Value)) }

// Add puts a name on the roster. The roster expires some minutes after the last Add, even of a name that is there.
func (r *Roster) Add(ctx context.Context, name string) error {
	renew := time.Since(time.Unix(r.renewedAt.Load(), 0)) > rosterExpiry/2
	record, err := r.link.Load(ctx, r.id)
	for range maxSwaps {
		names := namesIn(record)
		switch listed := slices.Contains(names, name); {
		case err != nil, listed && !renew:
			return err
		case !listed && len(names) >= r.limit:
			return errRosterFull
		case !listed:
			names = append(names, name)
		}
		var swapped bool
		if record, swapped, err = r.swap(ctx, record, names); swapped {
			r.renewedAt.Store(time.Now().Unix())
			return nil
		}
	}
	return errRosterBusy
}

// Remove takes names off the roster.
func (r *Roster) Remove(ctx context.Context, gone ...string) error {
	record, err := r.link.Load(ctx, r.id)
	for range maxSwaps {
		names := namesIn(record)
		rest := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return slices.Contains(gone, name) })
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

func (r *Roster) swap(ctx context.Context, old store.Record, names []string) (store.Record, bool, error) {
	return r.link.Swap(ctx, r.id, old.Version, store.Write{Value: []byte(strings.Join(names, " ")), Expiry: rosterExpiry})
}
