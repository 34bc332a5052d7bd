package conformance_test

import (
	"maps"

	"github.com/allocrouter/allocrouter/allocator/allocatortest"
	"github.com/allocrouter/allocrouter/internal/devtools/controlplane"
)

// recordAnnotation is all that our allocator stores beyond what Agones' does.
const recordAnnotation = "allocrouter/record"

// resourceOf describes a development server, for which Agones starts no pod.
func resourceOf(name string, gs gameServer) controlplane.GameServer {
	resource := controlplane.NewGameServer(name)
	resource.Labels = gs.Labels
	resource.Annotations = labels{"agones.dev/dev-address": "127.0.0.1"}
	maps.Copy(resource.Annotations, gs.Annotations)
	if gs.Allocated {
		resource.Status.State = "Allocated"
	}
	resource.Status.Counters = map[string]controlplane.Counter{}
	resource.Status.Lists = map[string]controlplane.List{}
	for name, c := range gs.Counters {
		resource.Status.Counters[name] = controlplane.Counter(c)
	}
	for name, l := range gs.Lists {
		resource.Status.Lists[name] = controlplane.List(l)
	}
	return resource
}

func serverOf(resource controlplane.GameServer) gameServer {
	gs := gameServer{
		Name: resource.Name, Namespace: resource.Namespace, Allocated: resource.Status.State == "Allocated",
		Labels: resource.Labels, Annotations: maps.Clone(resource.Annotations), Counters: counters{}, Lists: lists{},
	}
	delete(gs.Annotations, recordAnnotation)
	for name, c := range resource.Status.Counters {
		gs.Counters[name] = counter(c)
	}
	for name, l := range resource.Status.Lists {
		gs.Lists[name] = allocatortest.List(l)
	}
	return gs
}
