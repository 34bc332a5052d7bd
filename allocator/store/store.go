// Package store is the contract between routers and the database that they
// share: small records that expire, are replaced by compare-and-swap, and may
// have a lease. A store knows nothing of what the records mean.
//
// Package redisstore implements it on Valkey and Redis. To use another database,
// implement [Store], pass the tests in package storetest, and give it to
// allocator.WithStore.
//
// A store may lose writes, as long as it never hides that it may have. Routers
// mark servers for deletion on the word of [Record.Intact], and take a key for
// new on the word of [Record.WholeFor]. When in doubt, report false and 0: that
// costs lookups and leaves orphans to the operator, but harms no match.
package store

import (
	"context"
	"time"
)

// Store is one client's connection to the database.
//
// Its methods must be safe for concurrent use, and return as soon as their
// context ends. Operations on one record must be linearizable, so never read
// from a replica or a cache. Leases and expiries run on the database's clock,
// which is the only one that all routers share.
type Store interface {
	// Load returns a record. An absent record is not an error.
	Load(ctx context.Context, id ID) (Record, error)

	// Swap applies write if the record has that version, which is "" for an
	// absent one. Either way it returns the record as it is afterwards.
	//
	// It must never send a write twice. After an error the write may have been
	// applied, or may yet be.
	Swap(ctx context.Context, id ID, version string, write Write) (now Record, swapped bool, err error)

	// Check reports on the whole store, and names at most limit lapsed records.
	// It must fail if any part of the store cannot be reached or written. Each
	// router calls it about once a second.
	Check(ctx context.Context, limit int) (Health, error)

	// String names the store for the status and the log. It must show no password.
	String() string
}

// ID names a record. Its bytes are evenly spread, so any of them can choose a shard.
type ID [16]byte

// Record is a value as the store has it now. Of an absent record, only WholeFor is set.
type Record struct {
	Value []byte

	// Version is what a Swap must name to replace the record. It is never
	// reused, and it also changes when the record stops being Intact.
	Version string

	// Lapsed reports that the record was written with a lease, which has run out.
	Lapsed bool

	// Intact reports that no later write to the record can have been lost. It is
	// false after a restart or a failover of the store, until the record's next
	// write, and always false if the store cannot tell.
	Intact bool

	// WholeFor is for how long the part of the store that holds this ID has
	// certainly lost no write. An absent record is thus proof that none was
	// written in that time, unless it has expired or was deleted.
	//
	// It starts from 0 in a new store, and again at a flush, an eviction, a
	// restart or a failover. The very first answer after one of those must show
	// it. It may stay at 0 until the next Check, and is always 0 if the store
	// cannot tell.
	WholeFor time.Duration
}

// Write is the next state of a record.
type Write struct {
	// Value is the new value, of any bytes. An empty one deletes the record.
	Value []byte

	// Lease, unless it is 0, is how long until the record counts as lapsed.
	// Lapsing changes neither its value nor its version.
	Lease time.Duration

	// Expiry is how long until the record is deleted. A write that has a value
	// and no expiry is an error.
	Expiry time.Duration
}

// Health is the result of a Check.
type Health struct {
	// Lapsed names records whose lease has run out. If there are more than the
	// limit, any of them will do.
	Lapsed []ID

	// LostAt is when this client last found that records were lost: by a flush,
	// an eviction, or a restart without the data. It is zero until then.
	LostAt time.Time

	// Loss tells an operator what was found at LostAt, and the fix if there is one.
	Loss string
}
