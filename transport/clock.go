package transport

import (
	"context"
	"sync/atomic"
	"time"
)

// timeoutStep is the most that one pause of this process takes from a running timeout.
const timeoutStep = 100 * time.Millisecond

// withRunningTimeout is context.WithTimeout, but counts only the time for which
// this process runs. After a SIGSTOP or a VM freeze, a plain timer would fire
// before the peer's answer is read, and the peer would get the blame.
// When the time is up, the context's cause is context.DeadlineExceeded.
func withRunningTimeout(parent context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(parent)
	go func() {
		for left := timeout; left > 0; left -= timeoutStep {
			select {
			case <-time.After(min(left, timeoutStep)):
			case <-ctx.Done():
				return
			}
		}
		cancel(context.DeadlineExceeded)
	}()
	return ctx, func() { cancel(nil) }
}

var epoch = time.Now()

// uptime is a monotonic time that fits in an atomic.
func uptime() time.Duration { return time.Since(epoch) }

// moment is a value of uptime that goroutines share.
type moment struct{ nanoseconds atomic.Int64 }

func (m *moment) mark()              { m.nanoseconds.Store(int64(uptime())) }
func (m *moment) get() time.Duration { return time.Duration(m.nanoseconds.Load()) }
