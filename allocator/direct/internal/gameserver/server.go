// Package gameserver is the part of a GameServer that allocating needs: how it
// is read, how a change to it is written, and the record that we keep on it.
package gameserver

import (
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/internal/wire"
)

// State is a server's status.state.
type State string

// The states that we choose from or write.
const (
	Ready     State = "Ready"
	Allocated State = "Allocated"
	Shutdown  State = "Shutdown"
)

// The labels and annotations that we read.
const (
	LastAllocated = "agones.dev/last-allocated"
	FleetLabel    = wire.FleetLabel

	AttemptLabel     = ownPrefix + "attempt"
	KeyLabel         = ownPrefix + "key"
	KeyIDLabel       = ownPrefix + "key-id"
	RecordAnnotation = ownPrefix + "record"

	orphanLabel = ownPrefix + "orphan"
	ownPrefix   = "allocrouter/"
	// keptSuffix follows the id in the attempt label once a router has protected the server.
	keptSuffix = "-kept"
)

// IsOwn reports whether a label or an annotation is one that routers and this allocator write.
func IsOwn(name string) bool { return strings.HasPrefix(name, ownPrefix) }

// AttemptIn returns the attempt that the labels name, or "".
func AttemptIn(labels map[string]string) string { return WithoutKept(labels[AttemptLabel]) }

// WithoutKept returns the id in the value of an attempt label.
func WithoutKept(value string) string { return strings.TrimSuffix(value, keptSuffix) }

// IsSlot reports whether a label is one of those in which routers repeat an id, so that later allocations leave a copy.
func IsSlot(name string) bool {
	return strings.HasPrefix(name, KeyLabel+".") || strings.HasPrefix(name, ownPrefix+"trail.")
}

// Key names a server.
type Key struct{ Namespace, Name string }

// Server is one version of a GameServer. Goroutines share it, so only a [Server.Clone] may be changed.
type Server struct {
	Key
	UID string
	// Hash is of the name, and the same in every process.
	Hash uint64
	// Version is the resourceVersion.
	Version  uint64
	State    State
	Deleting bool

	Node      string
	Address   string
	Addresses []Address
	Ports     []Port

	Labels map[string]string
	// Annotations are without the Record.
	Annotations map[string]string
	Counters    map[string]Counter
	Lists       map[string]List

	// Record is nil if the server has none.
	Record *Record
	// RecordOutlived means that the server has left Allocated since its Record was written.
	RecordOutlived bool
	// LabelsOutlived means the same of the labels that routers wrote.
	LabelsOutlived bool
	// stateManager is the field manager that last changed the state, or "" if that is not known.
	stateManager string
}

// Address is one address of a server's node or pod.
type Address struct {
	Type    string `json:"type"`
	Address string `json:"address"`
}

// Port is a port that players connect to.
type Port struct {
	Name string `json:"name"`
	Port int64  `json:"port"`
}

// Counter is one of a server's counters.
type Counter struct {
	Count    int64 `json:"count"`
	Capacity int64 `json:"capacity"`
}

// Available returns the room that is left. It is negative above the capacity.
func (c Counter) Available() int64 { return c.Capacity - c.Count }

// List is one of a server's lists.
type List struct {
	Values   []string `json:"values"`
	Capacity int64    `json:"capacity"`
}

// Available returns the room that is left. It is negative above the capacity.
func (l List) Available() int64 { return l.Capacity - int64(len(l.Values)) }

func (l List) equal(other List) bool {
	return l.Capacity == other.Capacity && slices.Equal(l.Values, other.Values)
}

// Is reports whether the server is in the state, and is not being deleted.
func (s *Server) Is(state State) bool { return s.State == state && !s.Deleting }

// Clone returns a copy whose maps may be changed. Its Record and its lists' values may only be replaced.
func (s *Server) Clone() *Server {
	clone := *s
	clone.Labels = copyOf(s.Labels)
	clone.Annotations = copyOf(s.Annotations)
	clone.Counters = maps.Clone(s.Counters)
	clone.Lists = maps.Clone(s.Lists)
	return &clone
}

// copyOf never returns nil.
func copyOf(metadata map[string]string) map[string]string {
	if metadata == nil {
		return map[string]string{}
	}
	return maps.Clone(metadata)
}

// Follow takes over what an earlier version proves: a record and labels that
// were there outside Allocated belong to a match that is over.
func (s *Server) Follow(earlier *Server) {
	if earlier.RecordOutlived && s.Record.equal(earlier.Record) {
		s.RecordOutlived = true
	}
	// Any allocation of ours has removed the old labels, even one that wrote the same again.
	if earlier.LabelsOutlived && AttemptIn(s.Labels) == AttemptIn(earlier.Labels) && s.Record.equal(earlier.Record) {
		s.LabelsOutlived = true
	}
}

// Reply describes the server as Agones' allocator would. It shares nothing with s.
// With an entry, the labels of routers name that allocation and not the latest.
func (s *Server) Reply(entry *Entry) *allocationpb.AllocationResponse {
	reply := &allocationpb.AllocationResponse{
		GameServerName: s.Name,
		Address:        s.Address,
		NodeName:       s.Node,
		Source:         wire.LocalSource,
		Metadata:       &allocationpb.AllocationResponse_GameServerMetadata{Labels: copyOf(s.Labels), Annotations: copyOf(s.Annotations)},
		Counters:       make(map[string]*allocationpb.AllocationResponse_CounterStatus, len(s.Counters)),
		Lists:          make(map[string]*allocationpb.AllocationResponse_ListStatus, len(s.Lists)),
	}
	if entry != nil {
		entry.label(reply.Metadata.Labels)
	}
	for _, port := range s.Ports {
		reply.Ports = append(reply.Ports, &allocationpb.AllocationResponse_GameServerStatusPort{Name: port.Name, Port: int32(port.Port)})
	}
	for _, a := range s.Addresses {
		reply.Addresses = append(reply.Addresses, &allocationpb.AllocationResponse_GameServerStatusAddress{Type: a.Type, Address: a.Address})
	}
	for name, counter := range s.Counters {
		reply.Counters[name] = &allocationpb.AllocationResponse_CounterStatus{
			Count: wrapperspb.Int64(counter.Count), Capacity: wrapperspb.Int64(counter.Capacity),
		}
	}
	for name, list := range s.Lists {
		reply.Lists[name] = &allocationpb.AllocationResponse_ListStatus{
			Values: slices.Clone(list.Values), Capacity: wrapperspb.Int64(list.Capacity),
		}
	}
	return reply
}
