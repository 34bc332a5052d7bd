//go:build soak

package soak

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/allocrouter/allocrouter/internal/devtools/controlplane"
)

// fleet plays Agones' controllers for one Fleet on the real API server. The fake cluster has its own.
type fleet struct {
	cluster       *ourCluster
	name, webhook string
	client        *http.Client

	writes                         sync.WaitGroup
	replicas, created, allocations int
	// lastAllocated is that annotation of each server, as last seen.
	lastAllocated map[string]string
}

func (c *ourCluster) startFleet(name string, client *http.Client, webhook string) {
	f := &fleet{cluster: c, name: name, webhook: webhook, client: client, lastAllocated: map[string]string{}}
	var running sync.WaitGroup
	running.Go(func() {
		for sleep(c.t.Context(), syncEvery) {
			servers := f.tend()
			f.ask(servers)
			f.resize(servers)
			f.writes.Wait()
		}
	})
	c.t.Cleanup(running.Wait)
}

// tend deletes the servers that have ended, makes those that have booted Ready, and returns those that are left.
func (f *fleet) tend() (servers []controlplane.GameServer) {
	for _, gs := range f.cluster.list(f.name) {
		if at := gs.Annotations["agones.dev/last-allocated"]; at != f.lastAllocated[gs.Name] {
			f.lastAllocated[gs.Name] = at
			f.allocations++
		}
		if gs.Status.State == "Shutdown" || gs.Status.State == "Unhealthy" {
			f.delete(gs)
			continue
		}
		if gs.Status.State == "Scheduled" && time.Since(gs.CreationTimestamp.Time) >= bootTime {
			gs.Status.State = "Ready"
			f.writes.Go(func() { f.cluster.write(http.MethodPut, gs.Name, gs) })
		}
		servers = append(servers, gs)
	}
	return servers
}

// delete leaves a server that has changed since it was read.
func (f *fleet) delete(gs controlplane.GameServer) {
	options := object{"preconditions": object{"resourceVersion": gs.ResourceVersion}}
	f.writes.Go(func() { f.cluster.write(http.MethodDelete, gs.Name, options) })
}

// ask leaves the replicas as they are if the webhook fails, as it does when its router is killed.
func (f *fleet) ask(servers []controlplane.GameServer) {
	states := map[string]int{}
	rooms := map[string]int64{}
	for _, gs := range servers {
		states[gs.Status.State]++
		counter := gs.Status.Counters[roomCounter]
		rooms["count"] += counter.Count
		rooms["capacity"] += counter.Capacity
		if gs.Status.State == "Allocated" {
			rooms["allocatedCount"] += counter.Count
			rooms["allocatedCapacity"] += counter.Capacity
		}
	}
	status := object{
		"replicas": len(servers), "readyReplicas": states["Ready"], "allocatedReplicas": states["Allocated"],
		"allocations": f.allocations, "counters": object{roomCounter: rooms},
	}
	review, _ := json.Marshal(object{"request": object{"uid": "1", "name": f.name, "namespace": namespace, "status": status}})
	response, err := f.client.Post(f.webhook, "application/json", bytes.NewReader(review))
	if err != nil {
		return
	}
	defer response.Body.Close()
	var answer struct{ Response struct{ Replicas int } }
	if response.StatusCode == http.StatusOK && json.NewDecoder(response.Body).Decode(&answer) == nil {
		f.replicas = answer.Response.Replicas
	}
}

func (f *fleet) resize(servers []controlplane.GameServer) {
	for range f.replicas - len(servers) {
		f.created++
		gs := controlplane.NewGameServer(fmt.Sprintf("ours-%s-%d", f.name, f.created)).WithLabels(map[string]string{fleetLabel: f.name})
		gs.Status.State = "Scheduled"
		f.writes.Go(func() { f.cluster.write(http.MethodPost, "", gs) })
	}
	surplus := len(servers) - f.replicas
	for _, gs := range servers {
		if surplus > 0 && gs.Status.State != "Allocated" {
			surplus--
			f.delete(gs)
		}
	}
}
