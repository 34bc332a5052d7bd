package kube

import (
	"context"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/allocrouter/allocrouter/internal/wire"
)

// maxOpenCreates keeps a burst from deadlocking the API server's flow control. A create holds
// a seat until Agones has answered, and Agones needs a seat of the same level for its write.
// While it is quiet that level lends most of its seats to others, and by default keeps 56.
const maxOpenCreates = 48

// awaitTurn waits, in order of arrival, until another create may be open.
// It gives up while a create sent then would still have time for its answer.
func (c *Client) awaitTurn(ctx context.Context) error {
	if c.turns.TryAcquire(1) {
		return nil
	}
	if deadline, ok := ctx.Deadline(); ok {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Until(deadline)*4/5)
		defer cancel()
	}
	if c.turns.Acquire(ctx, 1) != nil {
		return status.Errorf(codes.Aborted, "%s: the request was not sent, because %d others were waiting for Agones",
			wire.ContentionMessage, maxOpenCreates)
	}
	return nil
}
