package orphans_test

import (
	"fmt"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
)

// life plays the writers of one server of a Fleet, each under its own name, so
// that the API server keeps the record that it keeps under Agones.
type life struct {
	*scene
	name string
}

// boot takes a new server to Ready, through the states of one with a dynamic port.
func (s *scene) boot(name string) life {
	s.Helper()
	object := new(unstructured.Unstructured)
	s.must(object.UnmarshalJSON(fmt.Appendf(nil, `{"apiVersion": "agones.dev/v1", "kind": "GameServer",
		"metadata": {"name": %q, "labels": {"agones.dev/fleet": "arena"},
			"ownerReferences": [{"apiVersion": "agones.dev/v1", "kind": "GameServerSet", "name": "arena-1", "uid": "1"}]},
		"spec": {"ports": [{"portPolicy": "Dynamic"}]}, "status": {"state": "PortAllocation"}}`, name)))
	_, err := s.gameServers().Create(s.Context(), object, metav1.CreateOptions{FieldManager: "controller"})
	s.must(err)
	l := life{s, name}
	l.setState("controller", "Creating")
	l.setState("controller", "Starting")
	l.write("controller", `{"status": {"state": "Scheduled", "nodeName": "node-1"}}`)
	return l.ready()
}

func (l life) write(manager, patch string) life {
	l.Helper()
	_, err := l.gameServers().Patch(l.Context(), l.name, types.MergePatchType, []byte(patch), metav1.PatchOptions{FieldManager: manager})
	l.must(err)
	return l
}

func (l life) setState(manager, state string) life {
	return l.write(manager, fmt.Sprintf(`{"status": {"state": %q}}`, state))
}

func (l life) ready() life {
	return l.setState("sdk-server", "RequestReady").setState("controller", "Ready")
}

// allocate is an allocation that writes the labels and the annotations, which are members of JSON objects.
func (l life) allocate(labels, annotations string) life {
	return l.write("allocator", fmt.Sprintf(`{"status": {"state": "Allocated"},
		"metadata": {"labels": {%s}, "annotations": {%s "agones.dev/last-allocated": %q}}}`,
		labels, annotations, time.Now().Format(time.RFC3339Nano)))
}

func (l life) allocateByRouter(attempt string) life {
	return l.allocate(fmt.Sprintf(`"allocrouter/attempt": %q`, attempt), "")
}

func (l life) allocateByStranger() life { return l.allocate("", "") }

func (l life) mark(allocatedAt time.Time) life {
	return l.allocate(`"allocrouter/orphan": "true"`, fmt.Sprintf(`"allocrouter/allocated-at": %q,`, allocatedAt.Format(time.RFC3339Nano)))
}

// markUndated marks as release 38f8c7d does.
func (l life) markUndated() {
	l.allocate(`"allocrouter/orphan": "true", "allocrouter/key": ""`, "")
}

func TestReapNeedsProofThatTheMarkedAllocationIsStillThere(t *testing.T) {
	s := newScene(t)
	// The API server's clock cannot be moved, so the marks' dates are.
	earlier, later := time.Now().Add(-time.Minute), time.Now().Add(time.Minute)
	reused := func(name string) life { return s.boot(name).allocateByRouter("a").ready() }

	s.boot("first-match").allocateByRouter("a").mark(time.Now())
	s.boot("first-match-undated").allocateByRouter("a").markUndated()
	reused("later-match").allocateByRouter("b").mark(later)

	reused("released-late").allocateByStranger().mark(earlier)
	reused("released-late-undated").allocateByStranger().markUndated()
	s.boot("marked-then-reused").allocateByRouter("a").mark(earlier).ready().allocateByStranger()
	s.boot("marked-then-ready").allocateByRouter("a").mark(later).ready()
	reused("too-close").allocateByStranger().mark(time.Now())
	s.boot("self-allocated").allocateByRouter("a").mark(earlier).setState("sdk-server", "Reserved").setState("sdk-server", "Allocated")
	reused("no-record").allocateByRouter("b").mark(later).write("tool", `{"metadata": {"managedFields": [{}]}}`)
	// With a static port, a second match can begin after as few writes as another server's first.
	s.boot("static").write("allocator", `{"spec": {"ports": [{"portPolicy": "Static"}]}, "status": {"state": "Allocated"}}`).markUndated()

	s.run("reap -n $NS --min-age 0", 0, "deleted 3 of 11",
		"kept it may hold another match: Agones' controller wrote to it at",
		"kept its mark does not say which allocation it means",
		"kept it is Ready",
		"kept it may hold another match: sdk-server set its state",
		"kept it has no managedFields")
	s.wantAlive("released-late", "released-late-undated", "marked-then-reused", "marked-then-ready", "too-close",
		"self-allocated", "no-record", "static")
}
