package allocator

import (
	"slices"
	"time"
)

// Status is a snapshot of a Router. It encodes to JSON as it is.
type Status struct {
	// Clusters has an entry for each policy, in the source's order, and then
	// one named "local", with no namespace, if there is a local allocator.
	Clusters []ClusterStatus `json:"clusters"`
	// Problems lists what is wrong with the policies and the credentials.
	Problems []string `json:"problems,omitempty"`
	// Stale is why they may be out of date. It is empty while all is well.
	Stale string `json:"stale,omitempty"`
	// OrphanSearches is how many lost replies are still being followed up.
	OrphanSearches int `json:"orphanSearches"`
}

// ClusterStatus is one policy and the cluster that it leads to.
type ClusterStatus struct {
	Name      string       `json:"name"`
	Policy    string       `json:"policy"`
	Namespace string       `json:"namespace"`
	Priority  int32        `json:"priority"`
	Weight    int64        `json:"weight"`
	State     ClusterState `json:"state"`
	// Attempts and Allocated count from when the policy was loaded.
	Attempts  uint64 `json:"attempts"`
	Allocated uint64 `json:"allocated"`
	// Latency is a moving average over the attempts that allocated.
	Latency time.Duration `json:"latencyNanos"`
	// LastError is what is wrong now, or else why an attempt last failed, at LastErrorAt.
	LastError   string    `json:"lastError,omitempty"`
	LastErrorAt time.Time `json:"lastErrorAt,omitzero"`
	// ClientCertificateExpiry is when the certificate that we present runs out.
	ClientCertificateExpiry time.Time        `json:"clientCertificateExpiry,omitzero"`
	Endpoints               []EndpointStatus `json:"endpoints"`
}

// EndpointStatus is one allocator of a cluster.
type EndpointStatus struct {
	// Address is host:port, or "local".
	Address string `json:"address"`
	// Ejected means that it is tried only after all the others.
	Ejected     bool `json:"ejected"`
	Connections int  `json:"connections"`
	// Error is why the last connection attempt failed, if it did.
	Error                   string    `json:"error,omitempty"`
	ServerCertificateExpiry time.Time `json:"serverCertificateExpiry,omitzero"`
}

// ClusterState sums up a cluster. Later releases may add states.
type ClusterState string

// The states of a cluster.
const (
	// StateReady means that no fault is known.
	StateReady ClusterState = "ready"
	// StateDegraded means that some of its endpoints are ejected, or take no new connections.
	StateDegraded ClusterState = "degraded"
	// StateFull means that its last few answers were all "no server".
	StateFull ClusterState = "full"
	// StateDown means that all its endpoints are ejected.
	StateDown ClusterState = "down"
	// StateDrained means that its policy has weight 0.
	StateDrained ClusterState = "drained"
	// StateMisconfigured means that it cannot be dialled, as when its Secret is missing.
	StateMisconfigured ClusterState = "misconfigured"
)

// Status returns the Router's present state. It asks no cluster.
func (r *Router) Status() Status {
	current := r.snapshot.Load()
	status := Status{Clusters: []ClusterStatus{}, OrphanSearches: int(r.orphans.open.Load())}
	for _, route := range current.all() {
		status.Clusters = append(status.Clusters, route.status(route == current.local))
	}
	for _, problem := range current.problems {
		status.Problems = append(status.Problems, problem.Error())
	}
	if current.stale != nil {
		status.Stale = current.stale.Error()
	}
	return status
}

func (r *route) status(local bool) ClusterStatus {
	p, t := &r.policy, r.tally
	s := ClusterStatus{Name: p.Cluster(), Policy: p.Name, Namespace: p.Namespace, Priority: p.Priority, Weight: p.Weight, State: StateReady}
	t.mu.Lock()
	s.Attempts, s.Allocated, s.Latency, s.LastErrorAt = t.attempts, t.allocated, t.latency, t.lastErrorAt
	lastError, full := t.lastError, t.fullRun >= fullAfter && t.wasFullWithin(fullMemory)
	t.mu.Unlock()
	if lastError != nil {
		s.LastError = lastError.Error()
	}
	if len(r.targets) > 0 && r.targets[0].TLS != nil && len(r.targets[0].TLS.Certificates) > 0 {
		s.ClientCertificateExpiry = r.targets[0].TLS.Certificates[0].Leaf.NotAfter
	}
	s.Endpoints = make([]EndpointStatus, len(r.endpoints))
	for i, endpoint := range r.endpoints {
		if s.Endpoints[i] = endpoint.status(); s.Endpoints[i].Error != "" {
			s.LastError, s.LastErrorAt = s.Endpoints[i].Error, time.Now()
		}
	}
	switch {
	case r.err != nil:
		s.State, s.LastError, s.LastErrorAt = StateMisconfigured, r.err.Error(), time.Now()
	case p.Weight == 0 && !local:
		s.State = StateDrained
	case !slices.ContainsFunc(s.Endpoints, func(e EndpointStatus) bool { return !e.Ejected }):
		s.State = StateDown
	case full:
		s.State = StateFull
	case slices.ContainsFunc(s.Endpoints, func(e EndpointStatus) bool { return e.Ejected || e.Error != "" }):
		s.State = StateDegraded
	}
	return s
}

func (e *endpoint) status() EndpointStatus {
	s := EndpointStatus{Address: e.source, Ejected: e.ejected()}
	if e.link != nil {
		state := e.link.State()
		s.Connections, s.ServerCertificateExpiry = state.Connections, state.ServerExpiry
		if state.Err != nil {
			s.Error = state.Err.Error()
		}
	}
	return s
}
