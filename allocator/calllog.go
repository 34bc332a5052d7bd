package allocator

import (
	"context"
	"slices"
	"time"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/internal/routes"
)

// maxKeptAttempts bounds the report of a call that asks for a long time.
const maxKeptAttempts = 16

// result is the end of a call: a reply or an error, and the report.
type result struct {
	reply  *allocationpb.AllocationResponse
	err    *Error
	report Report
}

// callLog is what a call has tried so far.
type callLog struct {
	attempts    []Attempt
	passedOver  []PassedOver
	firstChoice *routes.Route
	choice      int // of the latest attempt
}

func (l *callLog) add(attempt Attempt, choice int) {
	l.attempts = append(l.attempts, attempt)
	l.choice = choice
}

// noteOrder keeps what a pass has made of the policies' order.
func (l *callLog) noteOrder(candidates *candidates) {
	if l.firstChoice == nil {
		l.firstChoice = candidates.first
	}
	for _, passed := range candidates.passedOver {
		if len(l.passedOver) < maxListed && !slices.Contains(l.passedOver, passed) {
			l.passedOver = append(l.passedOver, passed)
		}
	}
}

// trim keeps the latest attempts, and the older ones that may have left an orphan.
func (l *callLog) trim() {
	if len(l.attempts) > maxKeptAttempts {
		defer func() { l.attempts = slices.Clone(l.attempts) }() // or a long first pass would keep its memory
	}
	for len(l.attempts) >= maxKeptAttempts {
		oldest := max(slices.IndexFunc(l.attempts, func(a Attempt) bool { return a.Outcome != OutcomeUnknown }), 0)
		l.attempts = slices.Delete(l.attempts, oldest, oldest+1)
	}
}

// lastAt returns the latest attempt that had the time to ask the route's cluster.
func (l *callLog) lastAt(route *routes.Route) Attempt {
	for _, attempt := range slices.Backward(l.attempts) {
		if attempt.Cluster == route.Policy.Cluster() && !attempt.hadNoTime() {
			return attempt
		}
	}
	return Attempt{}
}

// hasFailedAt reports whether the cluster was reached, and did not take the call's last request.
func (l *callLog) hasFailedAt(route *routes.Route) bool {
	last := l.lastAt(route)
	return last.Outcome == OutcomeRefused || last.Outcome == OutcomeUnknown
}

func (l *callLog) longestAnswer() (longest time.Duration) {
	for _, attempt := range l.attempts {
		if attempt.Outcome == OutcomeNoCapacity || attempt.Outcome == OutcomeContention {
			longest = max(longest, attempt.Duration)
		}
	}
	return longest
}

func (l *callLog) report() Report { return Report{Attempts: l.attempts, PassedOver: l.passedOver} }

// served is the report of a call whose latest attempt got a server.
func (l *callLog) served() Report {
	last := l.attempts[len(l.attempts)-1]
	report := l.report()
	report.Cluster = last.Cluster
	report.Policy = last.Policy
	report.Endpoint = last.Endpoint
	report.Choice = l.choice
	return report
}

func (l *callLog) failed(ctx context.Context) result {
	report := l.report()
	return result{err: summarizeFailure(report, ended(ctx)), report: report}
}
