package deploy_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os/exec"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"google.golang.org/grpc/metadata"

	"github.com/allocrouter/allocrouter/internal/wire"
)

const (
	lastRelease = "38f8c7d"
	// maxKeys is for each matchmaker, so that the clusters do not run out on a slow machine.
	maxKeys = 400
)

// buildLastRelease returns a folder with its source and its allocator-server.
func buildLastRelease(t *testing.T) string {
	if err := exec.Command("git", "cat-file", "-e", lastRelease).Run(); err != nil {
		t.Skipf("it needs a clone that has the commit %s", lastRelease)
	}
	dir := t.TempDir()
	_, err := output(exec.Command("sh", "-c", `git -C ../../.. archive "$0" | tar -x -C "$1"`, lastRelease, dir))
	must(t, err)
	must(t, build(dir, dir, "./examples/allocator-server"))
	return dir
}

// traffic is matchmakers that send new keys and repeat old ones, each call through any replica that is ready.
type traffic struct {
	t           *testing.T
	ready       atomic.Pointer[[]caller]
	keys, calls atomic.Int64
}

// run is one matchmaker. It repeats a call that fails until it has an answer, also once ctx has ended.
func (tr *traffic) run(ctx context.Context, id uint64) {
	random := rand.New(rand.NewPCG(id, 0))
	var servers []string
	for ctx.Err() == nil {
		key := len(servers)
		if key > 0 && (random.IntN(10) > 0 || key == maxKeys) {
			key = random.IntN(key)
		}
		server := tr.allocate(random, fmt.Sprint("match-", id, "-", key))
		tr.calls.Add(1)
		if key == len(servers) {
			servers = append(servers, server)
			tr.keys.Add(1)
		} else if server != servers[key] {
			tr.t.Errorf("match-%d-%d got %s, and then %s", id, key, servers[key], server)
		}
	}
}

func (tr *traffic) allocate(random *rand.Rand, key string) (server string) {
	ctx := metadata.AppendToOutgoingContext(tr.t.Context(), wire.KeyHeader, key)
	for ctx.Err() == nil {
		ready := *tr.ready.Load()
		if reply, err := ready[random.IntN(len(ready))].client.Allocate(ctx, forFleet("arena")); err == nil {
			return reply.GetGameServerName()
		}
	}
	return ""
}

func TestAnUpgradeFromTheLastReleaseGivesNoKeyASecondServer(t *testing.T) {
	t.Parallel()
	in := newInstallation(t)
	eu, us := in.createClusters()
	in.source = buildLastRelease(t)
	must(t, in.install())

	load := &traffic{t: t}
	var replicas []replica
	var callers []caller
	add := func() {
		next := in.startReplica()
		if in.source == "" {
			in.startValkey()
		}
		next.awaitReady(t)
		replicas = append(replicas, next)
		callers = append(callers, dial(t, next.api, in.credentials(in.matchmaker)))
		load.ready.Store(new(slices.Clone(callers)))
	}
	serveAWhile := func() {
		enough := load.calls.Load() + 200
		replicas[0].until(t, "more calls", func() bool { return load.calls.Load() > enough })
	}
	for range 3 {
		add()
	}
	ctx, stop := context.WithCancel(t.Context())
	var matchmakers sync.WaitGroup
	t.Cleanup(matchmakers.Wait)
	defer stop()
	for id := range uint64(8) {
		matchmakers.Go(func() { load.run(ctx, id) })
	}
	serveAWhile()

	in.source = ""
	must(t, in.install("image: {tag: v2}"))
	for range 3 {
		add()
		serveAWhile()
		old := replicas[0]
		replicas, callers = replicas[1:], callers[1:]
		load.ready.Store(new(slices.Clone(callers)))
		must(t, old.cmd.Process.Signal(syscall.SIGTERM))
		<-old.running.Done()
	}
	serveAWhile()
	stop()
	matchmakers.Wait()

	allocated := len(eu.Allocated()) + len(us.Allocated())
	t.Logf("%d calls with %d keys took %d servers", load.calls.Load(), load.keys.Load(), allocated)
	if int64(allocated) != load.keys.Load() {
		t.Error("each key should have taken one")
	}
}
