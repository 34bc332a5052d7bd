// Package board lets each router publish one small value on a topic, and read
// the values of the others.
//
// A router with a value keeps it in a record of its own, which expires unless it
// is renewed. The store cannot list records, so a roster names those routers. A
// router whose value is empty is not on the roster, and sends the store nothing.
package board

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/allocrouter/allocrouter/allocator/internal/storelink"
	"github.com/allocrouter/allocrouter/allocator/store"
)

const (
	// MaxValue is the most bytes that a value may have.
	MaxValue = 256 << 10
	// Lifetime is how long the value of a router that died stays on the board.
	Lifetime = 3 * time.Second
	// heartbeat is how often a router renews its value, and makes sure that it is on the roster.
	heartbeat  = time.Second
	maxRouters = 256
	// format starts each value's record, so that the record of an empty value exists.
	format = 1
)

// ErrTooLarge means that a value has more than [MaxValue] bytes.
var ErrTooLarge = errors.New("the value is too large for the board")

// Config names a board. Boards with one topic and one store see each other.
type Config struct {
	Store *storelink.Link
	Topic string
	// Router is unique to this process, and has no spaces.
	Router string
	// Period is the least time between two writes of the value, and between two reads of the others'. It is at most a second.
	Period time.Duration
}

// Board is one router's part in a topic. It is safe for concurrent use.
type Board struct {
	config  Config
	roster  *Roster
	reader  reader
	changed chan struct{}
	stop    context.CancelFunc
	running sync.WaitGroup

	mu    sync.Mutex
	value []byte
}

// New returns a Board whose value is empty. It must be closed.
func New(config Config) *Board {
	ctx, stop := context.WithCancel(context.Background())
	b := &Board{
		config:  config,
		roster:  NewRoster(config.Store, config.Topic, maxRouters),
		reader:  reader{turn: make(chan struct{}, 1)},
		changed: make(chan struct{}, 1),
		stop:    stop,
	}
	if config.Store.HasStore() {
		b.running.Go(func() { b.publish(ctx) })
	}
	return b
}

// Publish replaces this router's value, which the others see within a period. It
// does not wait for the store. The caller must not change value afterwards.
func (b *Board) Publish(value []byte) error {
	if len(value) > MaxValue {
		return ErrTooLarge
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if bytes.Equal(value, b.value) {
		return nil
	}
	b.value = value
	select {
	case b.changed <- struct{}{}:
	default:
	}
	return nil
}

// Close takes this router's value off the board.
func (b *Board) Close() {
	b.stop()
	b.running.Wait()
}

func (b *Board) ownValue() []byte {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.value
}

// publish writes the value when it changes, and at each heartbeat while this router is on the roster.
func (b *Board) publish(ctx context.Context) {
	w := writer{link: b.config.Store, id: recordID(b.config.Topic, b.config.Router), roster: b.roster, router: b.config.Router}
	uncut := context.WithoutCancel(ctx) // a write that is cut off could land after the last one
	defer w.withdraw(uncut)
	for {
		var renew <-chan time.Time
		if w.listed {
			renew = time.After(heartbeat - b.config.Period)
		}
		select {
		case <-b.changed:
		case <-renew:
		case <-ctx.Done():
			return
		}
		w.write(uncut, b.ownValue())
		select {
		case <-time.After(b.config.Period):
		case <-ctx.Done():
			return
		}
	}
}

// recordID is that of a router's value, or of the roster if router is "".
func recordID(topic, router string) store.ID {
	sum := sha256.Sum256(fmt.Appendf(nil, "board %q %q", topic, router))
	return store.ID(sum[:])
}
