package storetest

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/allocrouter/allocrouter/allocator/store"
)

// moment is a lease or an expiry that a test waits out.
const moment = 20 * time.Millisecond

// Contract checks what [store.Store] promises of a healthy store. Nobody else
// may use the store meanwhile. It starts no subtests, so it can run in a
// testing/synctest bubble.
func Contract(t *testing.T, s store.Store) {
	c := contract{t: t, store: s}
	c.swapNeedsTheVersion()
	c.versionsAreNotReused()
	c.oneOfManySwapsWins()
	c.leasesLapse()
	c.lapsedKeepsToItsLimit()
	c.recordsExpire()
	c.recordsNeedAnExpiry()
	c.endedContextWritesNothing()
	c.staysWhole()
}

// NoticesLoss checks that a store owns up to lost records. The test supplies
// lose, which flushes the database, makes it evict, or restarts it without its
// data, and returns when s can be used again. NoticesLoss returns the store's
// words for the loss.
func NoticesLoss(t *testing.T, s store.Store, lose func()) string {
	c := contract{t: t, store: s}
	id := NewID()
	before := c.check(0)
	c.swap(id, "", Lasting("at risk"))
	c.waitFor("the store to have been whole for a while", func() bool { return c.load(id).WholeFor > 10*moment })

	began := time.Now()
	lose()
	c.wantWholeOnlySince(began, "Load", c.load(id))
	c.wantWholeOnlySince(began, "Load of a new ID", c.load(NewID()))
	c.wantWholeOnlySince(began, "Swap", c.swap(NewID(), "", Lasting("after")))

	found := c.check(0)
	if !found.LostAt.After(before.LostAt) || found.LostAt.Before(began) || found.Loss == "" {
		t.Errorf("Check = %+v, want a loss since %v", found, began)
	}
	c.waitFor("the store to be whole again", func() bool { return c.load(id).WholeFor > moment })
	c.wantWholeOnlySince(began, "Load after a Check", c.load(id))
	if again := c.check(0); !again.LostAt.Equal(found.LostAt) || again.Loss != found.Loss {
		t.Errorf("the next Check = %+v, want %+v again", again, found)
	}
	return found.Loss
}

// NewID returns a random ID.
func NewID() store.ID {
	var id store.ID
	rand.Read(id[:])
	return id
}

// Lasting returns a write with no lease that outlives any test.
func Lasting(value string) store.Write {
	return store.Write{Value: []byte(value), Expiry: time.Hour}
}

type contract struct {
	t     *testing.T
	store store.Store
}

func (c contract) swapNeedsTheVersion() {
	id := NewID()
	c.wantRecord(c.load(id), store.Record{})
	c.refused(id, "no such version", store.Record{})

	const binary = "\x00\xff\r\n first"
	first := c.swap(id, "", Lasting(binary))
	c.wantRecord(first, store.Record{Value: []byte(binary), Version: first.Version, Intact: true})
	c.wantRecord(c.load(id), first)
	c.refused(id, "", first)

	second := c.swap(id, first.Version, Lasting("second"))
	c.wantRecord(second, store.Record{Value: []byte("second"), Version: second.Version, Intact: true})
	c.refused(id, first.Version, second)

	c.wantRecord(c.swap(id, second.Version, store.Write{}), store.Record{})
	c.refused(id, second.Version, store.Record{})
}

func (c contract) versionsAreNotReused() {
	id := NewID()
	seen := map[string]bool{"": true}
	for range 3 {
		created := c.swap(id, "", Lasting("same"))
		rewritten := c.swap(id, created.Version, Lasting("same"))
		c.swap(id, rewritten.Version, store.Write{})
		for _, version := range []string{created.Version, rewritten.Version} {
			if seen[version] {
				c.t.Errorf("version %q is empty or reused", version)
			}
			seen[version] = true
		}
	}
}

func (c contract) oneOfManySwapsWins() {
	id := NewID()
	var winners atomic.Int32
	var group sync.WaitGroup
	for range 20 {
		group.Go(func() {
			_, swapped, err := c.store.Swap(c.t.Context(), id, "", Lasting("mine"))
			if err != nil {
				c.t.Error(err)
			}
			if swapped {
				winners.Add(1)
			}
		})
	}
	group.Wait()
	if winners.Load() != 1 {
		c.t.Errorf("%d swaps of one version won, want 1", winners.Load())
	}
}

func (c contract) leasesLapse() {
	id := NewID()
	version := ""
	endings := map[string]store.Write{
		"a renewal":               {Value: []byte("renewed"), Lease: time.Hour, Expiry: time.Hour},
		"a write without a lease": Lasting("settled"),
		"a deletion":              {},
	}
	for name, ending := range endings {
		version = c.leaseUntilLapsed(id, version)
		if got := c.lapsed(10); !slices.Equal(got, []store.ID{id}) {
			c.t.Errorf("Lapsed = %x, want %x", got, id)
		}
		// A lapse must not have changed the version.
		version = c.swap(id, version, ending).Version
		if c.load(id).Lapsed || len(c.lapsed(10)) > 0 {
			c.t.Errorf("the record is still lapsed after %s", name)
		}
	}
}

func (c contract) lapsedKeepsToItsLimit() {
	const records = 40
	for range records {
		c.swap(NewID(), "", store.Write{Value: []byte("open"), Lease: moment, Expiry: time.Hour})
	}
	c.waitFor("all leases to lapse", func() bool { return len(c.lapsed(1000)) == records })
	for left := records; left > 0; {
		ids := c.lapsed(7)
		if len(ids) == 0 || len(ids) > 7 {
			c.t.Fatalf("Check(7) returned %d of %d records", len(ids), left)
		}
		for _, id := range ids {
			c.swap(id, c.load(id).Version, store.Write{})
		}
		left -= len(ids)
	}
}

func (c contract) recordsExpire() {
	id := NewID()
	written := c.swap(id, "", store.Write{Value: []byte("brief"), Lease: time.Microsecond, Expiry: moment})
	c.waitFor("the record to expire", func() bool { return c.load(id).Version == "" })
	if got := c.lapsed(10); len(got) > 0 {
		c.t.Errorf("Lapsed = %x, which has expired", got)
	}
	c.refused(id, written.Version, store.Record{})
}

func (c contract) recordsNeedAnExpiry() {
	_, _, err := c.store.Swap(c.t.Context(), NewID(), "", store.Write{Value: []byte("for ever")})
	if err == nil {
		c.t.Error("a write without an expiry was accepted")
	}
}

func (c contract) endedContextWritesNothing() {
	id := NewID()
	ctx, cancel := context.WithCancel(c.t.Context())
	cancel()
	_, _, err := c.store.Swap(ctx, id, "", Lasting("late"))
	if !errors.Is(err, context.Canceled) {
		c.t.Errorf("Swap with an ended context: %v", err)
	}
	c.wantRecord(c.load(id), store.Record{})
}

func (c contract) staysWhole() {
	id := NewID()
	before := c.check(0)
	c.waitFor("WholeFor to grow", func() bool { return c.load(id).WholeFor > moment })
	written := c.swap(id, "", Lasting("value"))
	refused, _, err := c.store.Swap(c.t.Context(), id, "", Lasting("refused"))
	if err != nil {
		c.t.Fatalf("Swap: %v", err)
	}
	after := c.check(0)
	answers := map[string]store.Record{
		"a write":        written,
		"a refused swap": refused,
		"a load":         c.load(id),
		"a deletion":     c.swap(id, written.Version, store.Write{}),
	}
	for name, record := range answers {
		if record.WholeFor <= moment {
			c.t.Errorf("WholeFor = %v after %s, in a store that has lost nothing", record.WholeFor, name)
		}
	}
	if !after.LostAt.Equal(before.LostAt) {
		c.t.Errorf("Check reports a loss in a healthy store: %s", after.Loss)
	}
}

func (c contract) wantWholeOnlySince(loss time.Time, operation string, record store.Record) {
	c.t.Helper()
	// The store's clock may be coarser than ours.
	if since := time.Since(loss); record.WholeFor > since+moment {
		c.t.Errorf("%s: WholeFor = %v, but records were lost %v ago", operation, record.WholeFor, since)
	}
}

func (c contract) leaseUntilLapsed(id store.ID, version string) string {
	c.t.Helper()
	leased := c.swap(id, version, store.Write{Value: []byte("open"), Lease: moment, Expiry: time.Hour})
	if leased.Lapsed {
		c.t.Error("a new lease has already lapsed")
	}
	c.waitFor("the lease to lapse", func() bool { return c.load(id).Lapsed })
	return leased.Version
}

func (c contract) load(id store.ID) store.Record {
	c.t.Helper()
	record, err := c.store.Load(c.t.Context(), id)
	if err != nil {
		c.t.Fatalf("Load: %v", err)
	}
	return record
}

func (c contract) swap(id store.ID, version string, write store.Write) store.Record {
	c.t.Helper()
	now, swapped, err := c.store.Swap(c.t.Context(), id, version, write)
	if err != nil || !swapped {
		c.t.Fatalf("Swap(%q) = %+v, %t, %v", version, now, swapped, err)
	}
	return now
}

// refused checks that a swap of version fails, and leaves the record as want.
func (c contract) refused(id store.ID, version string, want store.Record) {
	c.t.Helper()
	now, swapped, err := c.store.Swap(c.t.Context(), id, version, Lasting("refused"))
	if err != nil || swapped {
		c.t.Fatalf("Swap(%q) = %t, %v; want it refused", version, swapped, err)
	}
	c.wantRecord(now, want)
	c.wantRecord(c.load(id), want)
}

func (c contract) check(limit int) store.Health {
	c.t.Helper()
	health, err := c.store.Check(c.t.Context(), limit)
	if err != nil {
		c.t.Fatalf("Check: %v", err)
	}
	return health
}

func (c contract) lapsed(limit int) []store.ID {
	c.t.Helper()
	return c.check(limit).Lapsed
}

func (c contract) wantRecord(got, want store.Record) {
	c.t.Helper()
	sameWrite := bytes.Equal(got.Value, want.Value) && got.Version == want.Version
	if !sameWrite || got.Lapsed != want.Lapsed || got.Intact != want.Intact {
		c.t.Errorf("record = %+v, want %+v", got, want)
	}
}

func (c contract) waitFor(what string, done func() bool) {
	c.t.Helper()
	deadline := time.Now().Add(30 * time.Second)
	for !done() {
		if time.Now().After(deadline) {
			c.t.Fatalf("timed out waiting for %s", what)
		}
		time.Sleep(moment / 4)
	}
}
