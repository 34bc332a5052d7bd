package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	"google.golang.org/grpc"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/allocatortest"
	"github.com/allocrouter/allocrouter/internal/devtools/rig"
)

const (
	// A match ends when this many later ones have begun, which keeps the clusters small.
	runningMatches = 10_000
	spareServers   = 2 * runningMatches
)

// ledger follows each game server from its cluster to a caller, or to a report.
type ledger struct {
	clusters map[string]*allocatortest.Cluster

	mu               sync.Mutex
	given            map[string]bool
	marked           map[string]bool
	reportedAttempts map[string]bool
	running          []string
	violations       []error
}

func newLedger() *ledger {
	return &ledger{
		clusters:         map[string]*allocatortest.Cluster{},
		given:            map[string]bool{},
		marked:           map[string]bool{},
		reportedAttempts: map[string]bool{},
	}
}

func (l *ledger) clusterOf(server string) *allocatortest.Cluster {
	name, _, _ := strings.Cut(server, "-")
	return l.clusters[name]
}

// recordGiven notes that a caller got the server, and replaces it in its cluster.
func (l *ledger) recordGiven(server string) {
	l.clusterOf(server).AddServers(1, allocatortest.GameServer{})
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.given[server] {
		l.violations = append(l.violations, fmt.Errorf("%s was given twice", server))
	}
	l.given[server] = true
	l.running = append(l.running, server)
	if len(l.running) > runningMatches {
		oldest := l.running[0]
		l.clusterOf(oldest).Release(oldest)
		l.running = l.running[1:]
	}
}

// recordMarks is the clusters' interceptor.
func (l *ledger) recordMarks(ctx context.Context, req any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
	reply, err := handle(ctx, req)
	server, _ := reply.(*allocationpb.AllocationResponse)
	if server.GetMetadata().GetLabels()["allocrouter/orphan"] == "true" {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.marked[server.GetGameServerName()] = true
	}
	return reply, err
}

func (l *ledger) recordLogLine(line rig.LogLine) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if line.Attempt != "" {
		l.reportedAttempts[line.Attempt] = true
	} else if line.Level == "ERROR" {
		l.violations = append(l.violations, fmt.Errorf("the server logged: %s %s", line.Msg, line.Error))
	}
}

// totals counts game servers by what became of them.
type totals struct{ given, marked, reported, leaked int }

// audit returns the totals, and what should never have happened.
func (l *ledger) audit() (totals, []error) {
	var allocated []allocatortest.GameServer
	for _, cluster := range l.clusters {
		allocated = append(allocated, cluster.Allocated()...)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	violations := slices.Clone(l.violations)
	for server := range l.marked {
		if l.given[server] {
			violations = append(violations, fmt.Errorf("%s was given to a caller, and marked", server))
		}
	}
	sum := totals{given: len(l.given), marked: len(l.marked)}
	for _, server := range allocated {
		if l.given[server.Name] || l.marked[server.Name] {
			continue
		}
		if l.reportedAttempts[server.Labels["allocrouter/attempt"]] {
			sum.reported++
		} else {
			sum.leaked++
		}
	}
	return sum, violations
}
