package storetest

import (
	"bytes"
	"context"
	"errors"
	"time"

	"github.com/allocrouter/allocrouter/allocator/store"
)

// State is how a store, or one client's connection to it, treats requests.
// If the two differ, the one that is later in this list counts.
type State int

const (
	// Up serves every request.
	Up State = iota
	// LosingReplies applies each request, and then fails it.
	LosingReplies
	// ReadOnly serves Load, and fails Swap and Check, as a full store does.
	ReadOnly
	// Hung holds requests until the state changes. A held write is then
	// applied, even if its caller has given up, unless the new state fails it.
	Hung
	// Down fails every request at once.
	Down
)

var (
	errDown      = errors.New("storetest: the store is down")
	errReadOnly  = errors.New("storetest: the store is read-only")
	errReplyLost = errors.New("storetest: the reply was lost")
	errNoExpiry  = errors.New("storetest: a record needs an expiry")
)

// Client is one router's connection to a Memory, which can be cut off alone.
// It is a [store.Store].
type Client struct {
	memory *Memory
	// The rest is guarded by memory.mu.
	state      State
	lossesSeen int
	health     store.Health // without Lapsed
}

// NewClient returns a connection that is Up.
func (m *Memory) NewClient() *Client {
	m.mu.Lock()
	defer m.mu.Unlock()
	return &Client{memory: m, lossesSeen: m.losses}
}

// SetState changes how the store treats this client alone.
func (c *Client) SetState(state State) {
	c.memory.mu.Lock()
	defer c.memory.mu.Unlock()
	c.state = state
	c.memory.serveHeld()
}

// Load implements store.Store.
func (c *Client) Load(ctx context.Context, id store.ID) (store.Record, error) {
	var record store.Record
	err := c.send(ctx, &request{apply: func() { record = c.memory.load(id) }})
	if err != nil {
		return store.Record{}, err
	}
	return record, nil
}

// Swap implements store.Store.
func (c *Client) Swap(ctx context.Context, id store.ID, version string, write store.Write) (store.Record, bool, error) {
	if len(write.Value) > 0 && write.Expiry <= 0 {
		return store.Record{}, false, errNoExpiry
	}
	write.Value = bytes.Clone(write.Value)
	var now store.Record
	var swapped bool
	err := c.send(ctx, &request{writes: true, apply: func() {
		swapped = c.memory.load(id).Version == version
		if swapped {
			c.memory.write(id, write)
		}
		now = c.memory.load(id)
	}})
	if err != nil {
		return store.Record{}, false, err
	}
	return now, swapped, nil
}

// Check implements store.Store.
func (c *Client) Check(ctx context.Context, limit int) (store.Health, error) {
	var health store.Health
	err := c.send(ctx, &request{writes: true, apply: func() {
		if c.lossesSeen != c.memory.losses {
			c.lossesSeen = c.memory.losses
			c.health = store.Health{LostAt: time.Now(), Loss: c.memory.lastLoss}
		}
		health = c.health
		health.Lapsed = c.memory.lapsed(limit)
	}})
	if err != nil {
		return store.Health{}, err
	}
	return health, nil
}

// String implements store.Store.
func (c *Client) String() string { return "memory" }

type request struct {
	client *Client
	writes bool
	apply  func() // runs under Memory.mu
	done   chan error
}

func (c *Client) send(ctx context.Context, req *request) error {
	m := c.memory
	req.client = c
	req.done = make(chan error, 1)
	if err := m.travel(ctx); err != nil {
		return err
	}

	m.mu.Lock()
	if !m.serve(req) {
		m.held = append(m.held, req)
	}
	m.mu.Unlock()

	select {
	case <-ctx.Done():
		return ctx.Err()
	case err := <-req.done:
		if err != nil {
			return err
		}
		return m.travel(ctx)
	}
}

// travel waits for half of a round trip.
func (m *Memory) travel(ctx context.Context) error {
	m.mu.Lock()
	delay := m.latency / 2
	m.mu.Unlock()
	if delay > 0 {
		select {
		case <-ctx.Done():
		case <-time.After(delay):
		}
	}
	return ctx.Err()
}

// serve answers req, or returns false if it has to be held. It needs m.mu.
func (m *Memory) serve(req *request) bool {
	state := max(m.state, req.client.state)
	switch {
	case state == Hung:
		return false
	case state == Down:
		req.done <- errDown
	case state == ReadOnly && req.writes:
		req.done <- errReadOnly
	case state == LosingReplies:
		req.apply()
		req.done <- errReplyLost
	default:
		req.apply()
		req.done <- nil
	}
	return true
}

// serveHeld answers the requests that are no longer hung. It needs m.mu.
func (m *Memory) serveHeld() {
	held := m.held
	m.held = nil
	for _, req := range held {
		if !m.serve(req) {
			m.held = append(m.held, req)
		}
	}
}
