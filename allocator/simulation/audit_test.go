package simulation_test

import (
	"fmt"
	"slices"
	"strings"
)

// auditor holds a round's history against the guarantees. Where one has an
// exception, the audit counts it as an event whose name starts with "excused".
type auditor struct {
	scenario
	*history
	hasBatches bool
	violations []string

	reportedAttempts map[string]bool
	// unheardOf is, by attempt, how many updates were stored and told of in no reply.
	unheardOf map[string]int
}

func (r *round) audit() []string {
	r.history.mu.Lock()
	defer r.history.mu.Unlock()
	a := &auditor{
		scenario:         r.scenario,
		history:          r.history,
		hasBatches:       r.batch > 0,
		reportedAttempts: map[string]bool{},
		unheardOf:        map[string]int{},
	}
	for _, c := range r.clusters {
		a.readFaults(c)
	}
	a.auditReports()
	var waiters []*match
	for _, m := range a.matches {
		a.auditCalls(m)
		if m.ticket != "" {
			a.auditTicket(m)
		} else if m.waits() {
			waiters = append(waiters, m)
		}
	}
	a.auditWaiters(waiters)
	a.auditTenures()
	a.auditLedgers(r.clusters)
	return a.violations
}

func (a *auditor) complain(format string, args ...any) {
	a.violations = append(a.violations, fmt.Sprintf(format, args...))
}

func (a *auditor) complainOf(m *match, format string, args ...any) {
	a.violations = append(a.violations, fmt.Sprintf(format, args...)+a.describe(m))
}

func (a *auditor) readFaults(c *cluster) {
	for _, update := range c.FailedUpdates() {
		a.events["failed updates"]++
		a.server(update.Server).update(update.Labels)
		if update.Labels[matchLabel] != "" {
			a.unheardOf[update.Labels[attemptLabel]]++
		}
	}
	for _, replica := range c.Replicas() {
		a.events["conflicts between replicas"] += replica.Conflicts
	}
}

func (a *auditor) auditReports() {
	for _, orphan := range a.orphans {
		a.events[string(orphan.State)]++
		if orphan.Attempt != "" { // without its id, a report leads to no server
			a.reportedAttempts[strings.TrimSuffix(orphan.Attempt, "-kept")] = true
		}
		name := orphan.Server.GetGameServerName()
		if orphan.State == "marked" && !a.server(name).marked {
			a.complain("%s was reported as marked, and is not", name)
		}
	}
}

// hadHealthyStore reports whether the store answered all of a match's calls, and lost nothing between them.
func (a *auditor) hadHealthyStore(m *match) bool {
	wentWithout := slices.ContainsFunc(m.calls, func(c *call) bool { return c.withoutStore })
	return a.store && !wentWithout && !slices.ContainsFunc(a.lostHistory, m.span().overlaps)
}
