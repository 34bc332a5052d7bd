package server

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/allocrouter/allocrouter/allocator/server/internal/auth"
	"github.com/allocrouter/allocrouter/internal/serverapi"
)

// denialInterval is how often a long call looks for its token's bearer in the deny files.
const denialInterval = 500 * time.Millisecond

var errShutOut = errors.New("the client is no longer trusted")

// whileTrusted returns a context that ends with errShutOut when the client loses its trust.
// It is for a wait or a watch, which can outlast by hours the check that let it in.
func (s *Server) whileTrusted(ctx context.Context, client string) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	if s.config.access.Tokens != nil && auth.IsBearer(client) {
		go func() {
			s.awaitDenial(ctx, client)
			cancel(errShutOut)
		}()
	}
	conn := connectionOf(ctx)
	if conn == nil {
		return ctx, func() { cancel(nil) }
	}
	unregister := conn.OnShutOut(func() { cancel(errShutOut) })
	return ctx, func() {
		unregister()
		cancel(nil)
	}
}

// awaitDenial returns once a deny file names the bearer of a token, or ctx has ended.
func (s *Server) awaitDenial(ctx context.Context, client string) {
	for s.config.access.CheckDenied(client) == nil {
		select {
		case <-ctx.Done():
			return
		case <-time.After(denialInterval):
		}
	}
}

// StopWaiting ends every wait for capacity and every watch of it, now and from now on, with an error
// that says to try again. Other calls go on. [Server.Serve] does this itself.
// With a server of your own, call it once that takes no new calls, or its
// graceful stop lasts as long as the longest wait.
func (s *Server) StopWaiting() { s.endWaits() }

func waitedHeader(waited time.Duration) []string {
	return []string{serverapi.WaitedHeader, fmt.Sprintf("%dms", waited.Milliseconds())}
}
