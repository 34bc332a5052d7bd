package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/allocatortest"
	"github.com/allocrouter/allocrouter/internal/devtools/rig"
)

const (
	// A match ends when this many later ones have begun, which keeps the clusters small.
	runningMatches = 10_000
	spareServers   = 2 * runningMatches
	// keptMatches is how many of the matches before a kill never end, so that a wrong mark has them to find.
	keptMatches = 500

	callLabel    = "call"
	kindLabel    = "call-kind"
	attemptLabel = "allocrouter/attempt"
	orphanLabel  = "allocrouter/orphan"
)

// ledger follows each game server from its cluster to a caller, or to a report.
type ledger struct {
	clusters map[string]*allocatortest.Cluster
	// holding counts the held calls whose reply a cluster is keeping back.
	holding atomic.Int64

	mu               sync.Mutex
	given            map[string]bool
	marked           map[string]bool
	reportedAttempts map[string]bool
	running          []string
	cutOff           map[string]cutOff // by the call's name
	// markDelays are the times from a kill to the marks on its held calls' servers.
	markDelays []time.Duration
	violations []error
}

// cutOff is a call whose server was killed.
type cutOff struct {
	at time.Time
	// unrecorded is set if that server had lately been without the store.
	unrecorded bool
}

func newLedger() *ledger {
	return &ledger{
		clusters:         map[string]*allocatortest.Cluster{},
		given:            map[string]bool{},
		marked:           map[string]bool{},
		reportedAttempts: map[string]bool{},
		cutOff:           map[string]cutOff{},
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

// keepLatestMatches lets the matches that have just begun run to the end of the soak.
func (l *ledger) keepLatestMatches() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.running = l.running[:max(len(l.running)-keptMatches, 0)]
}

// keepMatch does so for the match on one server.
func (l *ledger) keepMatch(server string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.running = slices.DeleteFunc(l.running, func(name string) bool { return name == server })
}

func (l *ledger) recordCutOff(c call, unrecorded bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.cutOff[c.name()] = cutOff{at: time.Now(), unrecorded: unrecorded}
}

// intercept sees the clusters' replies. It records marks, and keeps back the replies of held calls.
func (l *ledger) intercept(ctx context.Context, req any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
	// A mark that a slow cluster has stored counts, even if its sender has left.
	reply, err := handle(context.WithoutCancel(ctx), req)
	server, _ := reply.(*allocationpb.AllocationResponse)
	if server.GetMetadata().GetLabels()[orphanLabel] == "true" {
		l.recordMark(server)
	}
	request, _ := req.(*allocationpb.AllocationRequest)
	if server != nil && request.GetMetadata().GetLabels()[kindLabel] == string(heldCall) {
		l.holding.Add(1)
		defer l.holding.Add(-1)
		<-ctx.Done()
	}
	return reply, err
}

func (l *ledger) recordMark(server *allocationpb.AllocationResponse) {
	l.mu.Lock()
	defer l.mu.Unlock()
	labels := server.GetMetadata().GetLabels()
	cut, wasCutOff := l.cutOff[labels[callLabel]]
	if wasCutOff && labels[kindLabel] == string(heldCall) && !l.marked[server.GetGameServerName()] {
		l.markDelays = append(l.markDelays, time.Since(cut.at))
	}
	l.marked[server.GetGameServerName()] = true
}

func (l *ledger) recordLogLine(line rig.LogLine) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if line.Msg == "orphaned allocation" {
		l.reportedAttempts[line.Attempt] = true
	} else if line.Level == "ERROR" {
		l.violations = append(l.violations, fmt.Errorf("a server logged: %s %s", line.Msg, line.Error))
	}
}

// totals counts game servers by what became of them.
type totals struct {
	given, marked, reported int
	// These two are beyond any router: an answer without a key that died on its way
	// to the caller, and an attempt of a server that was killed while its store was away.
	answerLost, unrecorded int
	leaked                 []string
	markDelays             []time.Duration // sorted
}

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
	sum := totals{given: len(l.given), marked: len(l.marked), markDelays: slices.Sorted(slices.Values(l.markDelays))}
	for _, server := range allocated {
		cut, wasCutOff := l.cutOff[server.Labels[callLabel]]
		switch {
		case l.given[server.Name] || l.marked[server.Name]:
		case l.reportedAttempts[strings.TrimSuffix(server.Labels[attemptLabel], "-kept")]:
			sum.reported++
		case cut.unrecorded:
			sum.unrecorded++
		case wasCutOff && server.Labels[kindLabel] == string(plainCall):
			sum.answerLost++
		default:
			sum.leaked = append(sum.leaked, fmt.Sprint(server.Name, " ", server.Labels))
		}
	}
	return sum, violations
}
