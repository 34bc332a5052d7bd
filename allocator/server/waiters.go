package server

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/allocrouter/allocrouter/internal/serverapi"
)

var (
	errTooManyWaitingConnections = fmt.Errorf(
		"calls wait for capacity on %d connections; send them over fewer, with gRPC or HTTP/2", maxWaitingConnections)
	errShutOut = errors.New("the client is no longer trusted")
)

// waiters counts the calls that may wait for capacity, which take no slots.
// It also counts their connections, since over HTTP/1.1 each holds one.
type waiters struct {
	limit int

	mu           sync.Mutex
	byConnection map[*connection]int // an embedded Server's calls are all under nil
	total, calls int
}

// acquire counts a request of size bytes until release is called.
func (w *waiters) acquire(conn *connection, size int) (release func(), err error) {
	cost := costOf(size, w.limit)
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case w.total+cost > w.limit:
		return nil, fmt.Errorf("it is at its limit of %d calls that wait for capacity", w.limit)
	case w.byConnection[conn] == 0 && len(w.byConnection) >= maxWaitingConnections:
		return nil, errTooManyWaitingConnections
	}
	w.byConnection[conn]++
	w.total += cost
	w.calls++
	return func() { w.release(conn, cost) }, nil
}

func (w *waiters) release(conn *connection, cost int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.byConnection[conn]--
	w.total -= cost
	w.calls--
	if w.byConnection[conn] == 0 {
		delete(w.byConnection, conn)
	}
}

func (w *waiters) inFlight() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.calls
}

// admitWaiter counts a call that may wait. The context that it returns also ends,
// with errShutOut, when the client loses its trust: a wait can last an hour.
func (s *Server) admitWaiter(ctx context.Context, size int) (_ context.Context, done func(), err error) {
	conn := connectionOf(ctx)
	release, err := s.waiters.acquire(conn, size)
	if err != nil || conn == nil {
		return ctx, release, err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	unregister := conn.OnShutOut(func() { cancel(errShutOut) })
	return ctx, func() {
		unregister()
		cancel(nil)
		release()
	}, nil
}

// StopWaiting ends every wait for capacity and every watch of it, now and from now on, with an error
// that says to try again. Other calls go on. [Server.Serve] does this itself.
// With a server of your own, call it once that takes no new calls, or its
// graceful stop lasts as long as the longest wait.
func (s *Server) StopWaiting() {
	s.stopWaitingOnce.Do(func() { close(s.stopWaiting) })
}

func waitedHeader(waited time.Duration) []string {
	return []string{serverapi.WaitedHeader, fmt.Sprintf("%dms", waited.Milliseconds())}
}
