package allocator

import (
	"context"
	"errors"

	"github.com/allocrouter/allocrouter/allocator/internal/keys"
)

// allocateOncePerKey makes this router's callers who have one key share one call.
// It runs in the background, since it may outlast the caller who started it.
func (r *Router) allocateOncePerKey(ctx context.Context, request *request) result {
	if ended(ctx) != nil {
		return new(callLog).failed(ctx)
	}
	if err := request.setTicket(ctx); err != nil {
		return result{err: invalidRequestError(err)}
	}
	caller, claim, background, failure := r.keys.Join(ctx, request.intent)
	if failure != nil {
		return result{err: keyError(ctx, failure)}
	}
	var own result // complete before Finish, and so before Wait returns a result
	if claim != nil {
		r.runInBackground(background, r.newCall(request.detached(), claim), &own)
	}
	shared, failure := caller.Wait(ctx)
	switch {
	case failure != nil:
		return result{err: keyError(ctx, failure)}
	case shared.Err != nil:
		err, _ := errors.AsType[*Error](shared.Err)
		end := result{err: err.forCaller(ctx), report: Report{Attempts: err.attempts}}
		if claim != nil {
			end.report = own.report
		}
		return end
	case claim != nil:
		return own
	default:
		end := replay(shared.Given)
		end.report.Unconfirmed = shared.Replayed // the cluster may have been asked before this caller came
		return end
	}
}

// runInBackground runs a keyed call, and sets end before its callers hear of it. Its caller must have entered the Router.
func (r *Router) runInBackground(ctx context.Context, c *call, end *result) {
	r.calls.Go(func() {
		own := c.run(ctx)
		*end = own
		if hasTicket := c.claim.Finish(own.error()); hasTicket {
			r.finishTicket(ctx, c.request, own)
		}
	})
}

func (r *result) error() error {
	if r.err == nil {
		return nil
	}
	return r.err
}

func replay(given keys.Found) result {
	report := Report{Cluster: given.Cluster, Policy: given.Policy, Endpoint: given.Endpoint, Choice: given.Choice, Replayed: true}
	report.Unconfirmed = given.Current == nil
	return result{reply: given.Reply(), report: report}
}
