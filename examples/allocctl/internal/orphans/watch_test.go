package orphans_test

import (
	"context"
	"net/http"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/allocrouter/allocrouter/examples/allocctl/internal/cli"
	"github.com/allocrouter/allocrouter/internal/devtools/controlplane"
)

// watching is a running "allocctl orphans reap --watch".
type watching struct {
	*scene
	mu  sync.Mutex
	out strings.Builder
}

func (w *watching) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.out.Write(p)
}

func (w *watching) output() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.out.String()
}

// watch runs "allocctl orphans" with the line until the test ends.
func (s *scene) watch(line string) *watching {
	s.Helper()
	path := filepath.Join(s.TempDir(), "kubeconfig")
	s.must(clientcmd.WriteToFile(*s.kubeconfig, path))
	args := strings.Fields("orphans --kubeconfig " + path + " " + strings.ReplaceAll(line, "$NS", s.namespace))
	w := &watching{scene: s}
	ctx, stop := context.WithCancel(context.Background())
	exited := make(chan int)
	go func() { exited <- cli.Run(ctx, args, strings.NewReader(""), w, w) }()
	s.Cleanup(func() {
		stop()
		if code := <-exited; code != 0 {
			s.Errorf("exit code %d:\n%s", code, w.output())
		}
	})
	w.await("watching")
	return w
}

func (w *watching) await(texts ...string) {
	w.Helper()
	deadline := time.Now().Add(controlplane.Timeout)
	for _, text := range texts {
		for poll := time.Tick(10 * time.Millisecond); !strings.Contains(w.output(), text); <-poll {
			if time.Now().After(deadline) {
				w.Fatalf("the output lacks %q:\n%s", text, w.output())
			}
		}
	}
}

func (s *scene) labelsOf(name string) labels {
	s.Helper()
	object, err := s.gameServers().Get(s.Context(), name, metav1.GetOptions{})
	s.must(err)
	if date := object.GetAnnotations()["allocrouter/allocated-at"]; date != "" && object.GetLabels()["allocrouter/orphan"] == "" {
		s.Errorf("%s has the date of a mark, and no mark", name)
	}
	return object.GetLabels()
}

func TestWatchReapsAtOnceAndClearsServersThatReturn(t *testing.T) {
	s := newScene(t)
	s.boot("before").allocateByRouter("a").mark(time.Now())
	s.boot("unproved").allocateByRouter("a").ready().allocateByStranger().markUndated()
	w := s.watch("reap --watch -n $NS")
	w.await("before: deleted", "unproved: kept: its mark does not say")

	returned := s.boot("returned").allocateByRouter("a").allocate(`"allocrouter/key": "k", "mode": "duel"`, "").ready()
	w.await("returned: cleared")
	if got := s.labelsOf("returned"); len(got) != 2 || got["mode"] != "duel" {
		t.Errorf("its labels are %v", got)
	}
	// It is reused within a second of turning Ready, which only a watch can tell from a stranger's match.
	returned.allocateByRouter("b").mark(time.Now())
	s.boot("playing").allocateByRouter("a")
	w.await("returned: deleted")
	s.wantAlive("unproved", "playing")
	if got := s.labelsOf("playing"); got["allocrouter/attempt"] != "a" {
		t.Errorf("a running match has the labels %v", got)
	}
	if strings.Count(w.output(), "unproved") != 1 {
		t.Errorf("a kept server is not reported once:\n%s", w.output())
	}
}

// outage has the API server seem to be down while it lasts.
type outage struct {
	down, expired atomic.Bool
	mu            sync.Mutex
	cuts          []context.CancelFunc
}

func (o *outage) intercept(w http.ResponseWriter, r *http.Request, next http.Handler) {
	ctx, cut := context.WithCancel(r.Context())
	defer cut()
	o.mu.Lock()
	o.cuts = append(o.cuts, cut)
	o.mu.Unlock()
	switch {
	case o.down.Load():
		http.Error(w, "it is down", http.StatusServiceUnavailable)
	case r.URL.Query().Has("watch") && o.expired.Swap(false):
		http.Error(w, "too old", http.StatusGone)
	default:
		next.ServeHTTP(w, r.WithContext(ctx))
	}
}

func (o *outage) begin() {
	o.down.Store(true)
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, cut := range o.cuts {
		cut()
	}
}

func TestWatchThatFallsBehindTouchesNoLaterMatch(t *testing.T) {
	for name, canResume := range map[string]bool{"it resumes": true, "it must list again": false} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			var link outage
			s.addProxiedContext("flaky", link.intercept)
			w := s.watch("reap --watch -n $NS --context flaky")
			stranger := s.boot("stranger").allocateByRouter("a")
			repeated := s.boot("repeated").allocateByRouter("a")
			oldMark := s.boot("old-mark").allocateByRouter("a")
			s.boot("seen").allocateByRouter("a").ready()
			w.await("seen: cleared")

			link.begin()
			w.await("flaky: failed")
			began := time.Now()
			stranger.ready().allocateByStranger().mark(began)
			repeated.ready().allocateByStranger().allocateByRouter("b").mark(began)
			oldMark.mark(began).ready().allocateByRouter("b")
			s.boot("orphan").allocateByRouter("a").mark(time.Now())
			link.expired.Store(!canResume)
			link.down.Store(false)

			w.await("orphan: deleted", "repeated: kept", "old-mark: kept: it may hold another match")
			if canResume {
				w.await("stranger: cleared", "repeated: kept: it returned to Ready")
			} else {
				w.await("stranger: kept")
			}
			s.wantAlive("seen", "stranger", "repeated", "old-mark")
			if got := s.labelsOf("old-mark"); got["allocrouter/attempt"] != "b" {
				t.Errorf("a running match has the labels %v", got)
			}
		})
	}
}

func TestWatchWaitsForTheMinimumAgeAndCanRunDry(t *testing.T) {
	s := newScene(t)
	dry := s.watch("reap --watch -n $NS --dry-run -o json")
	s.boot("returned").allocateByRouter("a").ready()
	s.boot("young").allocateByRouter("a").mark(time.Now())
	dry.await(`"would clear"`, `"would delete"`)
	s.wantAlive("returned", "young")
	if s.labelsOf("returned")["allocrouter/attempt"] != "a" {
		t.Error("a dry run cleared the labels")
	}

	w := s.watch("reap --watch -n $NS --min-age 3s")
	s.boot("younger").allocateByRouter("a").mark(time.Now())
	w.await("younger: kept: it is younger than 3s", "younger: deleted")
}
