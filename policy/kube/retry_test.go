package kube_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/client-go/rest"

	"github.com/allocrouter/allocrouter/mtls"
)

// scriptedAPI stands in for an API server, so that minutes can pass on a fake
// clock. It has one policy, whose Secret it refuses until granted is set.
type scriptedAPI struct {
	down, granted atomic.Bool
	secretLists   atomic.Int32
}

func (s *scriptedAPI) RoundTrip(request *http.Request) (*http.Response, error) {
	isWatch := request.URL.Query().Has("watch")
	forSecrets := strings.HasSuffix(request.URL.Path, "/secrets")
	if forSecrets && !isWatch {
		s.secretLists.Add(1)
	}
	response := &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {"application/json"}}}
	item := `{"metadata": {"name": "eu", "namespace": "mm"},
		"spec": {"connectionInfo": {"namespace": "games", "allocationEndpoints": ["eu.test"], "secretName": "client"}}}`
	switch {
	case s.down.Load():
		return nil, errors.New("no route to host")
	case isWatch:
		events, writer := io.Pipe()
		context.AfterFunc(request.Context(), func() { _ = writer.Close() })
		response.Body = events
		return response, nil
	case forSecrets && !s.granted.Load():
		response.StatusCode = http.StatusForbidden
	case forSecrets:
		item = `{"metadata": {"name": "client", "namespace": "mm"}}`
	}
	response.Body = io.NopCloser(strings.NewReader(`{"apiVersion": "v1", "kind": "ObjectList", "items": [` + item + `]}`))
	return response, nil
}

func (s *scriptedAPI) watchSecrets(t *testing.T) updates[mtls.Update] {
	config := &rest.Config{Host: "http://api.test"}
	config.Wrap(func(http.RoundTripper) http.RoundTripper { return s })
	_, secrets := sources(t, config)
	return watch(t, secrets)
}

func TestRefusedSecretIsAskedForLessAndLessOften(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var api scriptedAPI
		secrets := api.watchSecrets(t)
		wantError(t, errors.Join(secrets.next(t).Problems...), `Secret "mm/client" cannot be read: grant list and watch`)
		time.Sleep(10 * time.Minute)
		if lists := api.secretLists.Load(); lists > 36 {
			t.Errorf("%d requests in ten minutes", lists)
		}
		api.granted.Store(true)
		granted := time.Now()
		got := secrets.until(t, "the Secret", exactSecrets(mtls.Secret{Namespace: "mm", Name: "client"}))
		if took := got.at.Sub(granted); took > 30*time.Second {
			t.Errorf("the grant was noticed after %v", took)
		}
	})
}

func TestNoSecretIsAskedForDuringAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var api scriptedAPI
		api.granted.Store(true)
		secrets := api.watchSecrets(t)
		secrets.next(t)
		api.down.Store(true)
		time.Sleep(10 * time.Minute)
		wantError(t, secrets.next(t).Stale, "no route to host")
		if lists := api.secretLists.Load(); lists != 1 {
			t.Errorf("%d requests, want only the first", lists)
		}
		api.down.Store(false)
		back := time.Now()
		got := secrets.until(t, "the return", exactSecrets(mtls.Secret{Namespace: "mm", Name: "client"}))
		if took := got.at.Sub(back); took > 2*time.Second {
			t.Errorf("the return was noticed after %v", took)
		}
	})
}
