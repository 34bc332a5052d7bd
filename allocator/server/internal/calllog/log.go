package calllog

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/time/rate"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/internal/wire"
)

const (
	// keyedBytes is about 3,000 of the usual calls, and failureBytes about 100 failures of one result.
	keyedBytes   = 3 << 20
	failureBytes = 128 << 10
	// maxFound bounds the answer for a key that is repeated without end.
	maxFound = 50
	// linesPerWrite bounds the buffer of the access log.
	linesPerWrite = 64
	// Without an access log, each result is logged in a burst of failureBurst, and then once a second.
	failureBurst = 10
)

// Log takes the record of each call. It never holds one up.
type Log struct {
	// access is nil if there is no access log.
	access io.Writer
	logger *slog.Logger

	keyed   history
	queue   queue
	dropped atomic.Int64
	// cannotWrite is set while the access log fails. Only the queue's goroutine uses it.
	cannotWrite bool

	mu       sync.Mutex
	failures map[string]*failures // by result, so that a flood of one hides no other
}

// failures is the calls that failed with one result.
type failures struct {
	recent  history
	limiter *rate.Limiter
	// notLogged counts those since the last line.
	notLogged atomic.Int64
}

// New returns a Log that writes every call to access or, if that is nil, some of the failures to logger.
func New(access io.Writer, logger *slog.Logger) *Log {
	l := &Log{access: access, logger: logger, failures: map[string]*failures{}}
	l.keyed.maxBytes = keyedBytes
	l.queue.write = l.writeAccessLog
	if access == nil {
		l.queue.write = l.logFailures
	}
	return l
}

// hasFailed is false for a call that has become a ticket.
func (c *Call) hasFailed() bool { return c.Err != nil && !errors.Is(c.Err, allocator.ErrPending) }

// Add takes a call.
func (l *Log) Add(call *Call) {
	e := newEntry(call)
	if call.Key != "" {
		l.keyed.add(e)
	}
	if call.hasFailed() {
		l.addFailure(call.Result, e)
	}
	if l.access == nil {
		return
	}
	queued := l.queue.offer(e)
	if !queued {
		l.dropped.Add(1)
	}
}

func (l *Log) addFailure(result string, e entry) {
	f := l.failuresOf(result)
	f.recent.add(e)
	if l.access != nil {
		return
	}
	queued := f.limiter.Allow() && l.queue.offer(e)
	if !queued {
		f.notLogged.Add(1)
	}
}

func (l *Log) failuresOf(result string) *failures {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.failures[result] == nil {
		l.failures[result] = &failures{recent: history{maxBytes: failureBytes}, limiter: rate.NewLimiter(1, failureBurst)}
	}
	return l.failures[result]
}

// Dropped returns how many lines the access log has lost.
func (l *Log) Dropped() int64 { return l.dropped.Load() }

// Flush returns when all that was added is written, or ctx ends.
func (l *Log) Flush(ctx context.Context) { l.queue.flush(ctx) }

// Failures returns the recent calls that failed, newest first, and at most perResult of each result.
func (l *Log) Failures(perResult int) []*Line {
	l.mu.Lock()
	all := slices.Collect(maps.Values(l.failures))
	l.mu.Unlock()
	lines := []*Line{}
	for _, f := range all {
		entries := f.recent.newestFirst()
		for _, e := range entries[:min(len(entries), perResult)] {
			lines = append(lines, e.read())
		}
	}
	slices.SortStableFunc(lines, func(a, b *Line) int { return b.Time.Compare(a.Time) })
	return lines
}

// WithKey returns the recent calls that had a key, of any client and namespace, newest first.
func (l *Log) WithKey(key string) []*Line {
	key = wire.Shorten(key, maxKey)
	lines := []*Line{}
	for _, e := range l.keyed.newestFirst() {
		if e.hasKey(key) && len(lines) < maxFound {
			lines = append(lines, e.read())
		}
	}
	return lines
}

func (l *Log) writeAccessLog(batch []entry) {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	for entries := range slices.Chunk(batch, linesPerWrite) {
		text.Reset()
		if l.cannotWrite {
			text.WriteByte('\n') // the write that failed may have left half a line
		}
		for _, e := range entries {
			_ = encoder.Encode(e.read()) // a Line always encodes
		}
		_, err := l.access.Write(text.Bytes())
		if err != nil {
			l.dropped.Add(int64(len(entries)))
		}
		if err != nil && !l.cannotWrite {
			l.logger.Warn("the access log cannot be written; its lines are dropped", "error", err)
		}
		l.cannotWrite = err != nil
	}
}

func (l *Log) logFailures(batch []entry) {
	for _, e := range batch {
		line := e.read()
		l.logger.Warn("call failed", "call", line, "notLogged", l.failuresOf(line.Result).notLogged.Swap(0))
	}
}
