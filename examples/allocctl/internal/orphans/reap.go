package orphans

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// ReapOptions limit what Reap deletes.
type ReapOptions struct {
	// MinAge is how long ago a server must have been marked or allocated last.
	MinAge time.Duration
	// DryRun has the API server check each deletion without making it.
	DryRun bool
}

// Action is what was done with a server.
type Action string

// The actions.
const (
	Deleted     Action = "deleted"
	WouldDelete Action = "would delete"
	// Cleared means that our labels were removed from a server whose match is over.
	Cleared    Action = "cleared"
	WouldClear Action = "would clear"
	Kept       Action = "kept"
	// Gone means that someone else deleted the server first.
	Gone   Action = "gone"
	Failed Action = "failed"
)

// Result is a server and what became of it.
type Result struct {
	Server
	Action Action `json:"action"`
	Reason string `json:"reason,omitempty"`
}

// Reap deletes the marked servers that are proved to hold the allocation that was
// marked, each only if it is unchanged since. With an error, it also returns what it did.
func (c *Cluster) Reap(ctx context.Context, options ReapOptions) ([]Result, error) {
	// Ages count up to the listing. A server must not come of age while earlier ones are deleted.
	listedAt := time.Now()
	marked, listErr := c.Marked(ctx)

	var results []Result
	var deleteErr error
	for _, server := range marked {
		result, err := c.reapOne(ctx, server, server.doubt(), listedAt, options)
		results = append(results, result)
		if err == nil {
			continue
		}
		deleteErr = err
		if !isAnswer(err) { // each further server would wait for the timeout too
			break
		}
	}
	return results, errors.Join(listErr, deleteErr)
}

// reapOne deletes a marked server, unless there is a doubt or it is too young.
func (c *Cluster) reapOne(ctx context.Context, server Server, doubt string, now time.Time, options ReapOptions) (Result, error) {
	if reason := cmp.Or(doubt, tooYoung(server, now, options.MinAge)); reason != "" {
		return Result{Server: server, Action: Kept, Reason: reason}, nil
	}
	return c.deleteUnchanged(ctx, server, options.DryRun)
}

func tooYoung(server Server, now time.Time, minAge time.Duration) string {
	switch {
	case minAge == 0:
		return ""
	case server.LastAllocated.IsZero():
		return "its age is unknown: it has no time in " + lastAllocatedAnnotation
	case now.Sub(server.LastAllocated) < minAge:
		return fmt.Sprintf("it is younger than %v", minAge)
	default:
		return ""
	}
}

// deleteUnchanged leaves the check to the API server, which makes it in one step with the deletion.
func (c *Cluster) deleteUnchanged(ctx context.Context, server Server, dryRun bool) (Result, error) {
	options := metav1.DeleteOptions{
		Preconditions: &metav1.Preconditions{UID: &server.uid, ResourceVersion: &server.resourceVersion},
	}
	done := Deleted
	if dryRun {
		options.DryRun = []string{metav1.DryRunAll}
		done = WouldDelete
	}
	err := c.client.Namespace(server.Namespace).Delete(ctx, server.Name, options)
	return resultOf(server, done, "delete", err)
}

// resultOf reads the answer to a write that had the server's resourceVersion as its condition.
func resultOf(server Server, done Action, verb string, err error) (Result, error) {
	switch {
	case err == nil:
		return Result{Server: server, Action: done}, nil
	case apierrors.IsConflict(err):
		return Result{Server: server, Action: Kept, Reason: "it changed after it was seen"}, nil
	case apierrors.IsNotFound(err):
		return Result{Server: server, Action: Gone}, nil
	default:
		err = explain(err, verb, server.Namespace)
		return Result{Server: server, Action: Failed, Reason: err.Error()}, err
	}
}

// isAnswer reports whether the error came from the API server.
func isAnswer(err error) bool {
	_, ok := errors.AsType[*apierrors.StatusError](err)
	return ok
}
