// Package store says what routers need from the database that they share: small
// records, replaced by compare-and-swap, with leases. It knows nothing of what
// the records mean.
package store

import (
	"context"
	"time"
)

// ID names a record. Its bytes are evenly spread.
type ID [16]byte

// Record is a value as the store has it now. The zero Record is an absent one.
type Record struct {
	Value []byte
	// Version is what a Swap must name to replace the record. It is never
	// reused, and it also changes when the record stops being Intact.
	Version string
	// Lapsed is set if the record was written with a lease, which has run out.
	Lapsed bool
	// Intact is set if no later write to the record can have been lost. It is
	// false after a restart or a failover of the store, until the next write,
	// and always false if the store cannot tell.
	Intact bool
}

// Write is the next state of a record.
type Write struct {
	// Value is the new value. An empty one deletes the record.
	Value []byte
	// Lease, unless it is 0, is how long until the record counts as lapsed.
	Lease time.Duration
	// Expiry is how long until the record is deleted.
	Expiry time.Duration
}

// Backend is a store. Its methods are safe for concurrent use, and return
// as soon as their context ends. Times run on the store's clock.
type Backend interface {
	// Load returns a record.
	Load(ctx context.Context, id ID) (Record, error)
	// Swap applies write if the record has that version, which is "" for an
	// absent one. Either way it returns the record as it is afterwards.
	//
	// It must never send a write twice. After an error the write may have been
	// applied, or may yet be.
	Swap(ctx context.Context, id ID, version string, write Write) (now Record, swapped bool, err error)
	// Lapsed returns some of the records whose lease has run out, at most limit
	// of them. It fails if any part of the store cannot be reached or written.
	Lapsed(ctx context.Context, limit int) ([]ID, error)
	// EmptiedAt is when Lapsed last found that the store, or a part of it, had lost all its records. It is zero until then.
	EmptiedAt() time.Time
	// String names the store for the status and the log. It shows no password.
	String() string
}

// Provider is a Backend in a form that an exported type can carry without
// exporting its methods. Embedding a Handle makes one.
type Provider interface{ backend() Backend }

// Handle implements Provider.
type Handle struct{ of Backend }

// NewHandle wraps backend.
func NewHandle(backend Backend) Handle { return Handle{of: backend} }

func (h Handle) backend() Backend { return h.of }

// BackendOf unwraps provider.
func BackendOf(provider Provider) Backend { return provider.backend() }
