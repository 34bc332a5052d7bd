package main

import (
	"context"
	"fmt"
	"strings"
	"sync"

	"google.golang.org/grpc"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/allocatortest"
	"github.com/allocrouter/allocrouter/internal/devtools/rig"
)

const (
	// A match ends when this many later ones have begun, which keeps the ledgers small.
	runningMatches = 10_000
	spareServers   = 2 * runningMatches
)

// books follows each game server from its cluster to a caller, or to a report.
type books struct {
	clusters map[string]*allocatortest.Cluster

	mu       sync.Mutex
	given    map[string]bool
	marked   map[string]bool
	reported map[string]bool // attempts
	running  []string
	wrong    []error
}

func newBooks() *books {
	return &books{clusters: map[string]*allocatortest.Cluster{}, given: map[string]bool{}, marked: map[string]bool{}, reported: map[string]bool{}}
}

func (b *books) clusterOf(server string) *allocatortest.Cluster {
	name, _, _ := strings.Cut(server, "-")
	return b.clusters[name]
}

func (b *books) give(server string) {
	b.clusterOf(server).AddServers(1, allocatortest.GameServer{})
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.given[server] {
		b.wrong = append(b.wrong, fmt.Errorf("%s was given twice", server))
	}
	b.given[server], b.running = true, append(b.running, server)
	if len(b.running) > runningMatches {
		b.clusterOf(b.running[0]).Release(b.running[0])
		b.running = b.running[1:]
	}
}

func (b *books) watchMarks(ctx context.Context, req any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
	reply, err := handle(ctx, req)
	if server, _ := reply.(*allocationpb.AllocationResponse); server.GetMetadata().GetLabels()["allocrouter/orphan"] == "true" {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.marked[server.GetGameServerName()] = true
	}
	return reply, err
}

func (b *books) logged(line rig.LogLine) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if line.Attempt != "" {
		b.reported[line.Attempt] = true
	} else if line.Level == "ERROR" {
		b.wrong = append(b.wrong, fmt.Errorf("the server logged: %s %s", line.Msg, line.Error))
	}
}

type balance struct{ given, marked, reported, leaked int }

func (b *books) balance() (balance, []error) {
	var allocated []allocatortest.GameServer
	for _, cluster := range b.clusters {
		allocated = append(allocated, cluster.Allocated()...)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	sum, wrong := balance{given: len(b.given), marked: len(b.marked)}, b.wrong
	for server := range b.marked {
		if b.given[server] {
			wrong = append(wrong, fmt.Errorf("%s was given to a caller, and marked", server))
		}
	}
	for _, server := range allocated {
		switch {
		case b.given[server.Name] || b.marked[server.Name]:
		case b.reported[server.Labels["allocrouter/attempt"]]:
			sum.reported++
		default:
			sum.leaked++
		}
	}
	return sum, wrong
}
