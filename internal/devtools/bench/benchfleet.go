package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"
	"k8s.io/client-go/rest"

	"github.com/allocrouter/allocrouter/internal/devtools/controlplane"
	"github.com/allocrouter/allocrouter/internal/restconfig"
)

// benchFleet is game servers that exist only in the API server, in a namespace of their own.
type benchFleet struct {
	namespace string
	config    *rest.Config
	client    *http.Client
	close     func()
	// writing bounds the bare writes in flight. With more, the API server is no faster.
	writing *semaphore.Weighted
}

func newBenchFleet(ctx context.Context, config *rest.Config) (*benchFleet, error) {
	own, dialer := restconfig.WithOwnConnections(config)
	client, err := rest.HTTPClientFor(own)
	if err != nil {
		return nil, err
	}
	f := &benchFleet{namespace: fmt.Sprint("bench-", time.Now().UnixMilli()), config: config, client: client, close: dialer.CloseAll}
	f.writing = semaphore.NewWeighted(32)
	_, err = f.call(ctx, http.MethodPost, "/api/v1/namespaces", fmt.Appendf(nil, `{"metadata": {"name": %q}}`, f.namespace))
	return f, err
}

func (f *benchFleet) path() string {
	return "/apis/agones.dev/v1/namespaces/" + f.namespace + "/gameservers"
}

func (f *benchFleet) call(ctx context.Context, method, path string, body []byte) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, method, strings.TrimSuffix(f.config.Host, "/")+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	if method == http.MethodPatch {
		request.Header.Set("Content-Type", "application/merge-patch+json")
	}
	response, err := f.client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if response.StatusCode >= http.StatusMultipleChoices {
		return nil, fmt.Errorf("%s %s: %s: %.300s", method, path, response.Status, answer)
	}
	return answer, err
}

// grow adds n Ready servers with a realistic pod template, whose names begin with prefix.
func (f *benchFleet) grow(ctx context.Context, prefix string, n int) error {
	return forEach(controlplane.NewFleet(prefix, n), func(gs controlplane.GameServer) error {
		gs.Spec = controlplane.RealisticSpec
		body, err := json.Marshal(gs)
		if err != nil {
			return err
		}
		_, err = f.call(ctx, http.MethodPost, f.path(), body)
		return err
	})
}

func (f *benchFleet) list(ctx context.Context, labelSelector string) ([]controlplane.GameServer, error) {
	body, err := f.call(ctx, http.MethodGet, f.path()+"?labelSelector="+labelSelector, nil)
	if err != nil {
		return nil, err
	}
	var list struct{ Items []controlplane.GameServer }
	err = json.Unmarshal(body, &list)
	return list.Items, err
}

// reset makes the servers that match as good as new. It changes even a new one, which Agones does not see until then.
func (f *benchFleet) reset(ctx context.Context, labelSelector string) error {
	servers, err := f.list(ctx, labelSelector)
	if err != nil {
		return err
	}
	return forEach(servers, func(gs controlplane.GameServer) error {
		labels := map[string]*string{"reset": new(gs.ResourceVersion)}
		for name := range gs.Labels {
			if name == takenLabel || strings.HasPrefix(name, "allocrouter/") {
				labels[name] = nil
			}
		}
		encoded, _ := json.Marshal(labels) // strings always encode
		const patch = `{"metadata": {"labels": %s, "annotations": null}, "status": {"state": "Ready", "counters": {"rooms": {"count": 0}}}}`
		_, err := f.call(ctx, http.MethodPatch, f.path()+"/"+gs.Name, fmt.Appendf(nil, patch, encoded))
		return err
	})
}

// take is a bare write: the least that an allocation can be.
func (f *benchFleet) take(ctx context.Context, gs controlplane.GameServer) error {
	if err := f.writing.Acquire(ctx, 1); err != nil {
		return err
	}
	defer f.writing.Release(1)
	const patch = `{"status": {"state": "Allocated"},
		"metadata": {"resourceVersion": %q, "labels": {%q: "true"}, "annotations": {"agones.dev/last-allocated": %q}}}`
	body := fmt.Appendf(nil, patch, gs.ResourceVersion, takenLabel, time.Now().Format(time.RFC3339Nano))
	_, err := f.call(ctx, http.MethodPatch, f.path()+"/"+gs.Name, body)
	return err
}

func forEach(servers []controlplane.GameServer, do func(controlplane.GameServer) error) error {
	var group errgroup.Group
	group.SetLimit(16)
	for _, gs := range servers {
		group.Go(func() error { return do(gs) })
	}
	return group.Wait()
}
