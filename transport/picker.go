package transport

import (
	"slices"
	"sync"
	"time"

	"github.com/allocrouter/allocrouter/internal/wire"
)

const (
	// callsPerStream bounds the calls on a connection: one on each stream, and one
	// waiting for it. That wait is about a batch, which is less than contention costs.
	callsPerStream = 2
	// batchTime is how long a healthy allocator may take: a batch, and the update.
	batchTime = wire.DefaultBatch + 100*time.Millisecond
	// stallAfter is how long calls wait on a connection with no answer before new ones avoid it.
	stallAfter = time.Second
	// failuresToStall is how many failures in a row have the same effect.
	failuresToStall = 2
	// maxLag is for how long every answer on a connection may take stallAfter or
	// more before calls move to another.
	maxLag = 10 * time.Second
	// replaceAfter is how long a stalled connection has to answer before it is replaced.
	replaceAfter = 2 * time.Second
	// maxReplaceDelay caps the backoff between replacements while no connection answers.
	maxReplaceDelay = 30 * time.Second
)

// result is what the end of a call says about the replica that it went to.
type result int

const (
	answered  result = iota // with a server, or with a clear refusal
	abandoned               // it ran out of time, was cancelled or never left
	failed
)

// picker chooses the connection for each call.
//
// Agones' replicas contend for the same servers, and the loser waits for another
// batch. So calls stay on one connection, the preferred one, while it answers.
// When it stalls, they go to each in turn, and the first to answer becomes the
// preferred one. Slow answers never spread calls, since contention would make
// them slower still. Only new calls move: a call that was sent is waited for.
type picker struct {
	mu        sync.Mutex
	preferred *conn         // nil while the connections are tried in turn
	lag       time.Duration // for how long all of its answers have been slow
	lagSince  time.Time     // zero if its last answer was prompt
	picks     uint64

	answeredAt time.Time
	// latency is that of the last answer. It keeps a slow cluster from looking like a hung one.
	latency time.Duration

	// These pace the replacements that are made while no connection answers.
	replacedAt   time.Time
	replaceDelay time.Duration
}

// load is what the picker knows of one connection. The picker's lock guards it.
type load struct {
	calls    int
	lastPick uint64

	// The rest counts from the connection's last answer.
	askedAt    time.Time     // when the first call began to wait; zero if none has
	busySince  time.Time     // when the present stretch with calls in flight began
	busyBefore time.Duration // the length of the earlier stretches
	misses     int           // calls that ended with no answer
	failures   int           // those of them that failed
}

// waited is for how long at least one call has been waiting since the last answer.
func (l *load) waited(now time.Time) time.Duration {
	if l.calls == 0 {
		return l.busyBefore
	}
	return l.busyBefore + now.Sub(l.busySince)
}

func (l *load) start(now time.Time) {
	if l.calls == 0 {
		l.busySince = now
	}
	if l.askedAt.IsZero() {
		l.askedAt = now
	}
	l.calls++
}

func (l *load) end(now time.Time, how result) {
	if how == answered {
		*l = load{calls: l.calls - 1, lastPick: l.lastPick, busySince: now}
		if l.calls > 0 {
			l.askedAt = now
		}
		return
	}
	l.busyBefore = l.waited(now)
	l.busySince = now
	l.calls--
	l.misses++
	if how == failed {
		l.failures++
	}
}

// pick acquires one of live, which is ordered from the oldest. It returns nil if
// its choice was retired meanwhile. The caller must report the call to done.
func (p *picker) pick(live []*conn) *conn {
	now := time.Now()
	p.mu.Lock()
	defer p.mu.Unlock()
	c := p.choose(live, now)
	if !c.acquire() {
		return nil
	}
	p.picks++
	c.load.lastPick = p.picks
	c.load.start(now)
	return c
}

func (p *picker) choose(live []*conn, now time.Time) *conn {
	if p.picks == 0 {
		p.prefer(live[0])
	}
	if !slices.Contains(live, p.preferred) || p.stalled(p.preferred, now) {
		p.preferred = nil
	}
	if p.preferred == nil {
		return p.nextInTurn(live, now)
	}
	if p.lag >= maxLag {
		p.prefer(p.nextInTurn(live, now))
	}
	if p.hasRoom(p.preferred) {
		return p.preferred
	}
	// The oldest come first, because a recent replacement may be on the replica that hung.
	for _, c := range live {
		if p.hasRoom(c) && !p.stalled(c, now) {
			return c
		}
	}
	return p.nextInTurn(live, now)
}

func (p *picker) hasRoom(c *conn) bool {
	return c.load.calls < callsPerStream*int(c.socket.streams.Load())
}

// nextInTurn returns the connection that was picked longest ago, and a stalled
// one only if all are.
func (p *picker) nextInTurn(live []*conn, now time.Time) *conn {
	skipStalled := !p.allStalled(live, now)
	var next *conn
	for _, c := range live {
		if skipStalled && p.stalled(c, now) {
			continue
		}
		if next == nil || c.load.lastPick < next.load.lastPick {
			next = c
		}
	}
	return next
}

func (p *picker) prefer(c *conn) {
	p.preferred = c
	p.lag = 0
	p.lagSince = time.Time{}
}

// done records the end of a call that was sent on c at began.
func (p *picker) done(c *conn, began time.Time, how result) {
	now := time.Now()
	took := now.Sub(began)
	p.mu.Lock()
	defer p.mu.Unlock()
	c.load.end(now, how)
	if how != answered {
		return
	}
	p.answeredAt = now
	p.latency = took
	p.replaceDelay = 0
	switch {
	case p.preferred != nil && p.preferred != c:
		// The answer says nothing about the present choice.
	case p.preferred == nil || took < stallAfter:
		p.prefer(c)
	case p.lagSince.IsZero():
		p.lagSince = now
	default:
		p.lag = now.Sub(p.lagSince)
	}
}

// stalled reports whether c has stopped answering calls.
func (p *picker) stalled(c *conn, now time.Time) bool {
	if c.load.failures >= failuresToStall {
		return true
	}
	limit := max(stallAfter, p.latency*3/2)
	if c.load.misses > 0 {
		// Callers that allow less than stallAfter never wait that long.
		limit = max(batchTime, p.latency)
	}
	return c.load.waited(now) >= limit
}

func (p *picker) allStalled(live []*conn, now time.Time) bool {
	return !slices.ContainsFunc(live, func(c *conn) bool { return !p.stalled(c, now) })
}

// giveUpOn reports whether c has been stalled for so long that a new connection,
// which may reach another replica, should take its place. The caller must act on a yes.
func (p *picker) giveUpOn(c *conn, live []*conn) bool {
	now := time.Now()
	p.mu.Lock()
	defer p.mu.Unlock()
	overdue := now.Sub(c.load.askedAt) >= replaceAfter+2*p.latency
	if !overdue || !p.stalled(c, now) {
		return false
	}
	if p.answeredAt.After(c.load.askedAt) {
		return true // another connection does answer
	}

	// All may be on one hung replica, or the whole cluster is slow. Try one, ever more rarely.
	if !p.allStalled(live, now) || now.Sub(p.replacedAt) < p.replaceDelay {
		return false
	}
	p.replacedAt = now
	p.replaceDelay = min(max(2*p.replaceDelay, replaceAfter), maxReplaceDelay)
	return true
}
