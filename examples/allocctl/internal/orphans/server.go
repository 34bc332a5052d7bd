package orphans

import (
	"fmt"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
)

const (
	// The labels that routers write. Their names never change.
	ourPrefix    = "allocrouter/"
	orphanLabel  = "allocrouter/orphan"
	attemptLabel = "allocrouter/attempt"
	trailPrefix  = "allocrouter/trail."

	markSelector = orphanLabel + "=true"

	// A server is marked through an allocation, and every allocation renews this.
	lastAllocatedAnnotation = "agones.dev/last-allocated"
)

const (
	stateReady = "Ready"
	// stateAllocated is the only state in which a server holds a match.
	stateAllocated = "Allocated"
)

var gameServers = schema.GroupVersionResource{Group: "agones.dev", Version: "v1", Resource: "gameservers"}

// Server is one version of a game server.
type Server struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	State     string `json:"state"`
	Attempt   string `json:"attempt,omitempty"`
	// LastAllocated is zero if the server does not say.
	LastAllocated time.Time `json:"lastAllocated,omitzero"`

	uid             types.UID
	resourceVersion string
	ourLabels       []string
	marked          bool
	history         history // only if it is marked
}

func newServer(object *unstructured.Unstructured) Server {
	state, _, _ := unstructured.NestedString(object.Object, "status", "state")
	lastAllocated, _ := time.Parse(time.RFC3339, object.GetAnnotations()[lastAllocatedAnnotation])
	labels := object.GetLabels()
	server := Server{
		Namespace:       object.GetNamespace(),
		Name:            object.GetName(),
		State:           state,
		Attempt:         labels[attemptLabel],
		LastAllocated:   lastAllocated,
		uid:             object.GetUID(),
		resourceVersion: object.GetResourceVersion(),
		marked:          labels[orphanLabel] == "true",
	}
	for name := range labels {
		if strings.HasPrefix(name, ourPrefix) {
			server.ourLabels = append(server.ourLabels, name)
		}
	}
	if server.marked {
		server.history = newHistory(object)
	}
	return server
}

// doubt returns why a marked server may not hold the allocation that was marked, or "" if its object proves that it does.
func (s Server) doubt() string {
	if s.State != stateAllocated {
		return fmt.Sprintf("it is %s, so the marked allocation is over", s.State)
	}
	return s.history.doubt()
}

// attemptIDs returns the latest attempt on a server, and the earlier ones that left a trail.
func attemptIDs(labels map[string]string) []string {
	var ids []string
	for name, id := range labels {
		isAttempt := name == attemptLabel || strings.HasPrefix(name, trailPrefix)
		if isAttempt && id != "" {
			ids = append(ids, id)
		}
	}
	return distinct(ids)
}
