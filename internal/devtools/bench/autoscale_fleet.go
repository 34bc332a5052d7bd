package main

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"time"

	"k8s.io/client-go/rest"
)

const scaledFleetName = "arena"

// scaledFleet is a Fleet that Agones' controller runs, and a watch on its game servers.
type scaledFleet struct {
	*benchFleet
	life    context.Context
	stop    context.CancelFunc
	running sync.WaitGroup

	mu       sync.Mutex
	states   map[string]string // of the servers that are not being deleted
	counts   fleetCounts
	countsAt time.Time
	err      error
}

type fleetCounts struct {
	started, alive, ready int
	// idle is the time that servers have spent Ready.
	idle time.Duration
}

func newScaledFleet(ctx context.Context, config *rest.Config) (*scaledFleet, error) {
	inNamespace, err := newBenchFleet(ctx, config)
	if err != nil {
		return nil, err
	}
	f := &scaledFleet{benchFleet: inNamespace, states: map[string]string{}}
	f.life, f.stop = context.WithCancel(ctx)
	f.running.Go(func() { f.fail(f.watch()) })
	return f, nil
}

func webhookPolicy(url string, ca []byte) string {
	return fmt.Sprintf(`{"type": "Webhook", "webhook": {"url": %q, "caBundle": %q}}`, url, base64.StdEncoding.EncodeToString(ca))
}

func (f *scaledFleet) fleets() string {
	return "/apis/agones.dev/v1/namespaces/" + f.namespace + "/fleets"
}

func (f *scaledFleet) autoscalers() string {
	return "/apis/autoscaling.agones.dev/v1/namespaces/" + f.namespace + "/fleetautoscalers"
}

// create gives the Fleet its autoscaler only once its template is final.
func (f *scaledFleet) create(ctx context.Context, template json.RawMessage, stuck bool, policy string) error {
	const (
		fleet = `{"apiVersion": "agones.dev/v1", "kind": "Fleet", "metadata": {"name": %q}, "spec": {"replicas": 0, "template": %s}}`
		gate  = `{"spec": {"template": {"spec": {"template": {"spec": {"schedulingGates": [{"name": "bench"}]}}}}}}`
		scale = `{"apiVersion": "autoscaling.agones.dev/v1", "kind": "FleetAutoscaler", "metadata": {"name": %[1]q},
			"spec": {"fleetName": %[1]q, "sync": {"type": "FixedInterval", "fixedInterval": {"seconds": 2}}, "policy": %s}}`
	)
	_, err := f.call(ctx, http.MethodPost, f.fleets(), fmt.Appendf(nil, fleet, scaledFleetName, template))
	if err == nil && stuck {
		_, err = f.call(ctx, http.MethodPatch, f.fleets()+"/"+scaledFleetName, []byte(gate))
	}
	if err == nil {
		_, err = f.call(ctx, http.MethodPost, f.autoscalers(), fmt.Appendf(nil, scale, scaledFleetName, policy))
	}
	return err
}

func (f *scaledFleet) watch() error {
	url := strings.TrimSuffix(f.config.Host, "/") + f.path() + "?watch=true&resourceVersion=0"
	request, err := http.NewRequestWithContext(f.life, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	response, err := f.client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	for events := json.NewDecoder(response.Body); ; {
		var event struct {
			Type   string
			Object struct {
				Metadata struct{ Name, DeletionTimestamp string }
				Status   struct{ State string }
			}
		}
		if err := events.Decode(&event); err != nil {
			return fmt.Errorf("watching the game servers: %w", err)
		}
		gs := &event.Object
		isGone := event.Type == "DELETED" || gs.Metadata.DeletionTimestamp != "" || gs.Status.State == "Shutdown"
		f.observe(gs.Metadata.Name, gs.Status.State, event.Type == "ADDED", isGone)
	}
}

func (f *scaledFleet) observe(name, state string, isNew, isGone bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.addIdleLocked()
	if f.states[name] == "Ready" {
		f.counts.ready--
	}
	f.states[name] = state
	switch {
	case isGone:
		delete(f.states, name)
	case state == "Ready":
		f.counts.ready++
	}
	if isNew {
		f.counts.started++
	}
	f.counts.alive = len(f.states)
}

func (f *scaledFleet) addIdleLocked() {
	if f.counts.ready > 0 {
		f.counts.idle += time.Duration(f.counts.ready) * time.Since(f.countsAt)
	}
	f.countsAt = time.Now()
}

func (f *scaledFleet) count() fleetCounts {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.addIdleLocked()
	return f.counts
}

// fail keeps an error that spoils the measurement, for remove to return.
func (f *scaledFleet) fail(err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.life.Err() == nil && f.err == nil {
		f.err = err
	}
}

// endAfter ends a match, as its game would by calling Shutdown.
func (f *scaledFleet) endAfter(server string, length time.Duration) {
	f.running.Go(func() {
		pause(f.life, length)
		if f.life.Err() == nil {
			_, err := f.call(f.life, http.MethodPatch, f.path()+"/"+server, []byte(`{"status": {"state": "Shutdown"}}`))
			f.fail(err)
		}
	})
}

// remove deletes everything in the namespace that would go on running, even where nothing collects garbage.
func (f *scaledFleet) remove() error {
	f.stop()
	f.running.Wait()
	defer f.close()
	err := f.err
	sets := strings.TrimSuffix(f.path(), "gameservers") + "gameserversets"
	for _, collection := range []string{f.autoscalers(), f.fleets(), sets, f.path()} {
		_, failure := f.call(context.Background(), http.MethodDelete, collection, nil)
		err = errors.Join(err, failure)
	}
	return err
}
