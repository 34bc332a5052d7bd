package calllog

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/time/rate"

	"github.com/allocrouter/allocrouter/internal/wire"
)

const (
	// keyedBytes is about 3,000 of the usual calls, and failureBytes about 500 failures.
	keyedBytes   = 3 << 20
	failureBytes = 512 << 10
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

	keyed, failures history
	queue           queue
	dropped         atomic.Int64
	// cannotWrite is set while the access log fails. Only the queue's goroutine uses it.
	cannotWrite bool

	mu     sync.Mutex
	limits map[string]*failureLimit // by result, so that a flood of one hides no other
}

type failureLimit struct {
	limiter *rate.Limiter
	// notLogged counts the failures since the last line.
	notLogged int
}

// New returns a Log that writes every call to access or, if that is nil, some of the failures to logger.
func New(access io.Writer, logger *slog.Logger) *Log {
	l := &Log{access: access, logger: logger, limits: map[string]*failureLimit{}}
	l.keyed.maxBytes = keyedBytes
	l.failures.maxBytes = failureBytes
	l.queue.write = l.writeAccessLog
	if access == nil {
		l.queue.write = l.logFailures
	}
	return l
}

// Add takes a call.
func (l *Log) Add(call *Call) {
	e := newEntry(call)
	if call.Key != "" {
		l.keyed.add(e)
	}
	if call.Err != nil {
		l.failures.add(e)
	}
	switch {
	case l.access != nil:
		queued := l.queue.offer(e)
		if !queued {
			l.dropped.Add(1)
		}
	case call.Err != nil && l.mayLog(call.Result):
		l.queue.offer(e)
	}
}

// Dropped returns how many lines the access log has lost.
func (l *Log) Dropped() int64 { return l.dropped.Load() }

// Flush returns when all that was added is written, or ctx ends.
func (l *Log) Flush(ctx context.Context) { l.queue.flush(ctx) }

// Failures returns the recent calls that failed, newest first.
func (l *Log) Failures() []*Line {
	lines := []*Line{}
	for _, e := range l.failures.newestFirst() {
		lines = append(lines, e.read())
	}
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

func (l *Log) mayLog(result string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	limit := l.limits[result]
	if limit == nil {
		limit = &failureLimit{limiter: rate.NewLimiter(1, failureBurst)}
		l.limits[result] = limit
	}
	allowed := limit.limiter.Allow()
	if !allowed {
		limit.notLogged++
	}
	return allowed
}

func (l *Log) takeNotLogged(result string) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	limit := l.limits[result]
	count := limit.notLogged
	limit.notLogged = 0
	return count
}

func (l *Log) logFailures(batch []entry) {
	for _, e := range batch {
		line := e.read()
		l.logger.Warn("call failed", "call", line, "notLogged", l.takeNotLogged(line.Result))
	}
}
