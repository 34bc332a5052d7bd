// Package uploads bounds what unfinished requests may hold. An upload is a
// request whose headers have arrived and whose body has not, or not all of it.
//
// Bytes are counted for each connection, since gRPC does not tell how much of
// one message it holds. Each limit falls on the connections that use the most,
// so a client that stalls does not keep the others out.
package uploads

import (
	"cmp"
	"container/list"
	"context"
	"errors"
	"sync"
	"time"
)

// The reasons for which an upload is refused or aborted.
var (
	ErrTooMany      = errors.New("too many requests are waiting to be read")
	ErrTooManyBytes = errors.New("unfinished requests hold too much memory")
	ErrTooSlow      = errors.New("the request's body did not arrive in time")
)

// Limits are the bounds on all uploads together.
type Limits struct {
	// Past Count uploads, a connection that has PerConnection of them gets no more.
	Count, PerConnection int
	// Waiting is Count for the calls that may wait for capacity, which are counted apart.
	Waiting int
	// Past Bytes, the connection that holds the most loses its newest uploads, those of waiting calls first.
	Bytes int
	// BytesEach is the most that one upload can hold. Its reader enforces that.
	BytesEach int
	// Timeout is how long an upload may take.
	Timeout time.Duration
}

// kind is which of the counts an upload belongs to.
type kind int

const (
	ordinary kind = iota
	waiting
	kinds
)

// Tracker holds the uploads of all connections to its limits.
type Tracker struct {
	limits Limits

	mu     sync.Mutex
	counts [kinds]int
	bytes  int
	active map[*Connection]struct{} // those with uploads
}

// NewTracker returns a Tracker with no uploads.
func NewTracker(limits Limits) *Tracker {
	return &Tracker{limits: limits, active: map[*Connection]struct{}{}}
}

// Connection is the uploads of one connection. It needs no closing.
type Connection struct {
	tracker *Tracker
	uploads [kinds]list.List // of *Upload, oldest first
	bytes   int
}

func (c *Connection) count() int { return c.uploads[ordinary].Len() + c.uploads[waiting].Len() }

func (c *Connection) firstToLose() *Upload {
	return cmp.Or(c.uploads[waiting].Back(), c.uploads[ordinary].Back()).Value.(*Upload)
}

// NewConnection returns a Connection with no uploads.
func (t *Tracker) NewConnection() *Connection { return &Connection{tracker: t} }

// Upload is one unfinished request.
type Upload struct {
	connection  *Connection
	kind        kind
	headerBytes int
	place       *list.Element // nil once it has ended
	timer       *time.Timer
	interrupt   func()
	unwatch     func() bool // set by EndWith
	aborted     chan struct{}
	cause       error
}

// Begin starts an upload, or returns ErrTooMany. If the upload is aborted,
// interrupt is called to stop its reader. That happens under the Tracker's
// lock, and so never after End has returned.
func (c *Connection) Begin(interrupt func()) (*Upload, error) {
	return c.begin(&Upload{kind: ordinary, interrupt: interrupt}, c.tracker.limits.Count)
}

// BeginWaiting is Begin for a call that may wait for capacity. There can be many
// of those, so their headers count towards the bytes too.
func (c *Connection) BeginWaiting(headerBytes int, interrupt func()) (*Upload, error) {
	return c.begin(&Upload{kind: waiting, headerBytes: headerBytes, interrupt: interrupt}, c.tracker.limits.Waiting)
}

func (c *Connection) begin(u *Upload, limit int) (*Upload, error) {
	t := c.tracker
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.counts[u.kind] >= limit && c.uploads[u.kind].Len() >= t.limits.PerConnection {
		return nil, ErrTooMany
	}
	u.connection = c
	u.aborted = make(chan struct{})
	u.place = c.uploads[u.kind].PushBack(u)
	u.timer = time.AfterFunc(t.limits.Timeout, u.expire)
	t.active[c] = struct{}{}
	t.counts[u.kind]++
	c.add(u.headerBytes)
	return u, nil
}

// Received counts n bytes towards the connection's uploads, if it has any.
func (c *Connection) Received(n int) {
	t := c.tracker
	t.mu.Lock()
	defer t.mu.Unlock()
	c.add(n)
}

func (c *Connection) add(n int) {
	t := c.tracker
	c.setBytes(c.bytes + n)
	for t.bytes > t.limits.Bytes {
		t.heaviest().firstToLose().abort(ErrTooManyBytes)
	}
}

// setBytes never counts more than the uploads can hold. That is what writes off
// the bytes of aborted uploads, and of frames that were not part of any body.
func (c *Connection) setBytes(n int) {
	n = max(n, 0)
	n = min(n, c.count()*c.tracker.limits.BytesEach)
	c.tracker.bytes += n - c.bytes
	c.bytes = n
}

func (t *Tracker) heaviest() *Connection {
	var heaviest *Connection
	for c := range t.active {
		if heaviest == nil || c.bytes > heaviest.bytes {
			heaviest = c
		}
	}
	return heaviest
}

// Aborted is closed when the upload is aborted. End then says why.
func (u *Upload) Aborted() <-chan struct{} { return u.aborted }

// End ends an upload of size bytes. It returns why it was aborted, if it was,
// and may be called more than once.
func (u *Upload) End(size int) error {
	t := u.connection.tracker
	t.mu.Lock()
	defer t.mu.Unlock()
	if u.place != nil {
		u.remove(size)
	}
	return u.cause
}

// EndWith ends the upload when ctx does, unless it has ended by then.
func (u *Upload) EndWith(ctx context.Context) {
	t := u.connection.tracker
	t.mu.Lock()
	defer t.mu.Unlock()
	if u.place != nil {
		u.unwatch = context.AfterFunc(ctx, func() { _ = u.End(0) })
	}
}

func (u *Upload) expire() {
	t := u.connection.tracker
	t.mu.Lock()
	defer t.mu.Unlock()
	if u.place != nil {
		u.abort(ErrTooSlow)
	}
}

func (u *Upload) abort(cause error) {
	u.remove(0)
	u.cause = cause
	close(u.aborted)
	u.interrupt()
}

func (u *Upload) remove(size int) {
	c := u.connection
	u.timer.Stop()
	if u.unwatch != nil {
		u.unwatch()
	}
	c.uploads[u.kind].Remove(u.place)
	u.place = nil
	c.tracker.counts[u.kind]--
	c.setBytes(c.bytes - size - u.headerBytes)
	if c.count() == 0 {
		delete(c.tracker.active, c)
	}
}
