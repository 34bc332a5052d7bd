package direct_test

import (
	"context"
	"net/http"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/client-go/rest"

	"github.com/allocrouter/allocrouter/allocator/direct"
)

func TestBadArgumentsAreRefused(t *testing.T) {
	config := &rest.Config{Host: "https://127.0.0.1:1"}
	for want, construct := range map[string]func() (*direct.Allocator, error){
		"config is nil":       func() (*direct.Allocator, error) { return direct.New(nil, []string{"games"}) },
		"name the namespaces": func() (*direct.Allocator, error) { return direct.New(config, nil) },
		`"a,b" is not`:        func() (*direct.Allocator, error) { return direct.New(config, []string{"a,b"}) },
		"write rate": func() (*direct.Allocator, error) {
			return direct.New(config, []string{"*"}, direct.WithWriteRate(0, 1))
		},
	} {
		if _, err := construct(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func TestEachMissingPermissionIsNamedAndCanBeGrantedLater(t *testing.T) {
	t.Parallel()
	for missing, verbs := range map[string]string{
		"get": "list, watch, patch", "list": "get, watch, patch", "watch": "get, list, patch", "patch": "get, list, watch",
	} {
		t.Run(missing, func(t *testing.T) {
			w := newWorld(t, fleet(1)...)
			w.grant(`[{apiGroups: [agones.dev], resources: [gameservers], verbs: [` + verbs + `]}]`)
			r := w.start(nil)
			w.eventually("the replica is refused", func() bool { return status.Code(r.Ready()) == codes.PermissionDenied })
			r.wantError(aServer, codes.PermissionDenied, "grant get, list, watch and patch", w.Namespace, "cannot "+missing)
			w.grant(leastRules)
			r.awaitReady()
			r.allocate(aServer)
		})
	}
}

func TestAllNamespacesNeedAClusterRole(t *testing.T) {
	w := newWorld(t)
	a, err := direct.New(w.cluster.Config(w.token), []string{direct.AllNamespaces}, quiet)
	w.must(err)
	defer a.Close()
	w.eventually("it is refused", func() bool { return status.Code(a.Ready()) == codes.PermissionDenied })
	wantStatus(t, a.Ready(), codes.PermissionDenied, "ClusterRole")
}

func TestAMissingAgonesIsNamed(t *testing.T) {
	w := newWorld(t)
	config := w.cluster.Config(w.cluster.AdminToken)
	link := newLink()
	link.failAll(func(r *http.Request, forward func() (*http.Response, error)) (*http.Response, error) {
		r.URL.Path = strings.Replace(r.URL.Path, "agones.dev", "absent.example", 1)
		return forward()
	})
	config.Wrap(link.wrap)
	a, err := direct.New(config, []string{w.Namespace}, quiet)
	w.must(err)
	defer a.Close()
	w.eventually("it misses Agones", func() bool { return status.Code(a.Ready()) == codes.Unimplemented })
	_, err = a.Allocate(t.Context(), w.request(aServer))
	wantStatus(t, err, codes.Unimplemented, "install Agones")
}

func TestAnUnwatchedNamespaceIsNamed(t *testing.T) {
	w := newWorld(t)
	req := w.request(aServer)
	req.Namespace = "other"
	_, err := w.replica().Allocate(t.Context(), req)
	wantStatus(t, err, codes.PermissionDenied, `"other"`, "--local-namespaces")
}

func TestItIsUnavailableUntilItHasListedAndOnceItIsClosed(t *testing.T) {
	w := newWorld(t, fleet(1)...)
	listed := make(chan struct{})
	r := w.start(func(r *http.Request, forward func() (*http.Response, error)) (*http.Response, error) {
		if r.URL.Query().Has("limit") {
			<-listed
		}
		return forward()
	})
	r.wantError(aServer, codes.Unavailable, "still being listed")
	close(listed)
	r.awaitReady()
	w.must(r.Close())
	r.wantError(aServer, codes.Unavailable, "closed")
}

func TestWritesAreBounded(t *testing.T) {
	w := newWorld(t, fleet(3)...)
	r := w.replica(direct.WithWriteRate(0.001, 2))
	r.allocate(aServer)
	r.allocate(aServer)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	_, err := r.Allocate(ctx, w.request(aServer))
	wantStatus(t, err, codes.Aborted)
	if allocated := w.allocated(); len(allocated) != 2 {
		t.Errorf("%d servers are allocated, want 2", len(allocated))
	}
}
