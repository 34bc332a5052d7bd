package allocatortest

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"math"
	"net/http"
	"slices"
	"sync"
	"time"
)

// fleetStep is how often a Fleet acts, like the queues of Agones' controllers.
const fleetStep = 200 * time.Millisecond

// FleetSpec describes a Fleet and its FleetAutoscaler.
type FleetSpec struct {
	Name string
	// Labels are the Fleet's own. Its servers are like Template, with the label that names the Fleet.
	Labels   map[string]string
	Template GameServer
	// Boot is how long a new server takes to become Ready.
	Boot time.Duration
	// Match is how long a server stays Allocated, or 0 for ever. It then shuts down, or with Reuse returns to Ready.
	Match time.Duration
	Reuse bool

	// Webhook is called through Client every Sync, with counts that are Lag old.
	Webhook   string
	Client    *http.Client
	Sync, Lag time.Duration
}

// Fleet plays Agones' controllers for one Fleet that a webhook scales. It starts with no servers.
type Fleet struct {
	spec    FleetSpec
	cluster *Cluster
	stop    context.CancelFunc
	running sync.WaitGroup

	mu    sync.Mutex
	stats FleetStats
	stuck bool
	// booting has the time at which each starting server is Ready, and matches that at which each match was first seen.
	booting     []time.Time
	matches     map[string]time.Time
	allocations int64
	statuses    []fleetStatus // the last is the newest
}

// FleetStats is what a Fleet has done so far.
type FleetStats struct {
	// Answers are the webhook's, in order, and Err is why its last call failed, if it did.
	Answers []int
	Err     error
	// Started counts the servers that it has created, and Idle is the time that they have spent Ready.
	Started int
	Idle    time.Duration
}

// Replicas is the last answer.
func (s FleetStats) Replicas() int {
	if len(s.Answers) == 0 {
		return 0
	}
	return s.Answers[len(s.Answers)-1]
}

// StartFleet adds a Fleet to the cluster. It must be closed.
func (c *Cluster) StartFleet(spec FleetSpec) *Fleet {
	labels := map[string]string{fleetLabel: spec.Name}
	maps.Copy(labels, spec.Template.Labels)
	spec.Template.Labels = labels
	spec.Template = spec.Template.withDefaults(spec.Name)
	spec.Client = cmp.Or(spec.Client, http.DefaultClient)
	c.AddServers(0, spec.Template)

	ctx, stop := context.WithCancel(context.Background())
	f := &Fleet{spec: spec, cluster: c, stop: stop, matches: map[string]time.Time{}}
	f.reconcile()
	f.running.Go(func() { every(ctx, fleetStep, f.reconcile) })
	f.running.Go(func() { every(ctx, spec.Sync, func() { f.sync(ctx) }) })
	return f
}

func every(ctx context.Context, period time.Duration, do func()) {
	for {
		select {
		case <-time.After(period):
			do()
		case <-ctx.Done():
			return
		}
	}
}

// Close stops the Fleet. Its servers stay.
func (f *Fleet) Close() {
	f.stop()
	f.running.Wait()
}

// SetStuck keeps starting servers from becoming Ready, as a cluster does that has no room for their pods.
func (f *Fleet) SetStuck(stuck bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.stuck = stuck
}

// Stats returns what it has done so far.
func (f *Fleet) Stats() FleetStats {
	f.mu.Lock()
	defer f.mu.Unlock()
	stats := f.stats
	stats.Answers = slices.Clone(stats.Answers)
	return stats
}

func (f *Fleet) reconcile() {
	f.mu.Lock()
	defer f.mu.Unlock()
	now := time.Now()
	for !f.stuck && len(f.booting) > 0 && !now.Before(f.booting[0]) {
		f.booting = f.booting[1:]
		f.cluster.AddServers(1, f.spec.Template)
	}
	f.endMatches(now)

	status, ready := f.count(now)
	f.stats.Idle += time.Duration(len(ready)) * fleetStep
	for range f.stats.Replicas() - status.Replicas {
		f.stats.Started++
		f.booting = append(f.booting, now.Add(f.spec.Boot))
	}
	surplus := max(status.Replicas-f.stats.Replicas(), 0)
	cancelled := min(surplus, len(f.booting))
	f.booting = f.booting[:len(f.booting)-cancelled]
	for _, name := range ready[:min(surplus-cancelled, len(ready))] {
		f.cluster.ledger.removeIf(name, func(gs *GameServer) bool { return !gs.Allocated })
	}

	f.statuses = append(f.statuses, status)
	for len(f.statuses) > 1 && now.Sub(f.statuses[1].at) >= f.spec.Lag {
		f.statuses = f.statuses[1:]
	}
}

// visit shows each of the Fleet's servers to look, which must not keep it or call the Cluster.
func (f *Fleet) visit(look func(*GameServer)) {
	f.cluster.ledger.snapshot(func(gs *GameServer) bool {
		if fleetOf(gs) == fleetOf(&f.spec.Template) && !gs.isGone() {
			look(gs)
		}
		return false
	})
}

func (f *Fleet) endMatches(now time.Time) {
	f.visit(func(gs *GameServer) {
		if _, known := f.matches[gs.Name]; gs.Allocated && !known {
			f.matches[gs.Name] = now
			f.allocations++
		}
	})
	for name, began := range f.matches {
		if f.spec.Match == 0 || now.Sub(began) < f.spec.Match {
			continue
		}
		delete(f.matches, name)
		if f.spec.Reuse {
			f.cluster.ReturnToReady(name)
		} else {
			f.cluster.Release(name)
		}
	}
}

// fleetStatus is a Fleet's status as Agones sends it.
type fleetStatus struct {
	at          time.Time
	Replicas    int                  `json:"replicas"`
	Ready       int                  `json:"readyReplicas"`
	Allocated   int                  `json:"allocatedReplicas"`
	Allocations int64                `json:"allocations"`
	Counters    map[string]fleetSums `json:"counters"`
	Lists       map[string]fleetSums `json:"lists"`
}

type fleetSums struct {
	Count             int64 `json:"count"`
	Capacity          int64 `json:"capacity"`
	AllocatedCount    int64 `json:"allocatedCount"`
	AllocatedCapacity int64 `json:"allocatedCapacity"`
}

func (s fleetSums) plus(count, capacity int64, allocated bool) fleetSums {
	s.Count += count
	s.Capacity += min(capacity, math.MaxInt64-s.Capacity)
	if allocated {
		s.AllocatedCount += count
		s.AllocatedCapacity += min(capacity, math.MaxInt64-s.AllocatedCapacity)
	}
	return s
}

// count includes the servers that are starting, as Agones does.
func (f *Fleet) count(now time.Time) (status fleetStatus, ready []string) {
	status = fleetStatus{at: now, Allocations: f.allocations, Counters: map[string]fleetSums{}, Lists: map[string]fleetSums{}}
	add := func(gs *GameServer) {
		status.Replicas++
		for name, counter := range gs.Counters {
			status.Counters[name] = status.Counters[name].plus(counter.Count, counter.Capacity, gs.Allocated)
		}
		for name, list := range gs.Lists {
			status.Lists[name] = status.Lists[name].plus(int64(len(list.Values)), list.Capacity, gs.Allocated)
		}
	}
	for range f.booting {
		add(&f.spec.Template)
	}
	f.visit(func(gs *GameServer) {
		add(gs)
		if gs.Allocated {
			status.Allocated++
		} else {
			ready = append(ready, gs.Name)
		}
	})
	status.Ready = len(ready)
	return status, ready
}

// sync leaves the replicas as they are if the webhook fails.
func (f *Fleet) sync(ctx context.Context) {
	f.mu.Lock()
	status := f.statuses[0]
	f.mu.Unlock()
	replicas, err := f.ask(ctx, status)
	f.mu.Lock()
	defer f.mu.Unlock()
	f.stats.Err = err
	if err == nil {
		f.stats.Answers = append(f.stats.Answers, replicas)
	}
}

func (f *Fleet) ask(ctx context.Context, status fleetStatus) (replicas int, err error) {
	type question struct {
		UID       string            `json:"uid"`
		Name      string            `json:"name"`
		Namespace string            `json:"namespace"`
		Labels    map[string]string `json:"labels"`
		Status    fleetStatus       `json:"status"`
	}
	body, err := json.Marshal(map[string]question{"request": {"1", f.spec.Name, f.spec.Template.Namespace, f.spec.Labels, status}})
	if err != nil {
		return 0, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, f.spec.Webhook, bytes.NewReader(body))
	if err != nil {
		return 0, err
	}
	response, err := f.spec.Client.Do(request)
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	body, err = io.ReadAll(response.Body)
	var answer struct {
		Response *struct {
			Scale    bool
			Replicas int
		}
	}
	switch {
	case err != nil:
		return 0, err
	case response.StatusCode != http.StatusOK || json.Unmarshal(body, &answer) != nil || answer.Response == nil:
		return 0, fmt.Errorf("the webhook answered %s: %s", response.Status, body)
	case !answer.Response.Scale:
		return status.Replicas, nil
	default:
		return answer.Response.Replicas, nil
	}
}
