package allocatortest

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"time"

	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/internal/wire"
)

// GameServer is one server in a cluster's ledger.
type GameServer struct {
	Name, Namespace string
	// A server that is none of these is Ready. It is Shutdown when it was given back whole.
	Allocated, Unhealthy, Shutdown bool
	// ReadyAt is when the server was added, or last returned to Ready.
	ReadyAt time.Time
	// Matches is how many times it has gone from Ready to Allocated.
	Matches             int
	Labels, Annotations map[string]string
	Counters            map[string]Counter
	Lists               map[string]List
}

// Counter is a game server's count of something, such as its rooms in use.
type Counter struct{ Count, Capacity int64 }

// List is a game server's set of something, such as its players.
type List struct {
	Values   []string
	Capacity int64
}

const (
	defaultNamespace = "default"
	lastAllocated    = "agones.dev/last-allocated"
	maxListCapacity  = 1000
)

var defaultServer = GameServer{
	Labels:   map[string]string{fleetLabel: "arena"},
	Counters: map[string]Counter{"rooms": {Capacity: 10}},
	Lists:    map[string]List{"players": {Capacity: 10}},
}

func (gs *GameServer) isGone() bool { return gs.Unhealthy || gs.Shutdown }

func serverName(prefix string, number int) string { return prefix + "-" + strconv.Itoa(number) }

// withDefaults shares maps with defaultServer: clone the result to change it.
func (gs GameServer) withDefaults(name string) GameServer {
	gs.Name = cmp.Or(gs.Name, name)
	gs.Namespace = cmp.Or(gs.Namespace, defaultNamespace)
	if gs.Labels == nil {
		gs.Labels = defaultServer.Labels
	}
	if gs.Annotations == nil {
		gs.Annotations = map[string]string{}
	}
	if gs.Counters == nil {
		gs.Counters = defaultServer.Counters
	}
	if gs.Lists == nil {
		gs.Lists = defaultServer.Lists
	}
	return gs
}

func (gs GameServer) clone() GameServer {
	gs.Labels = maps.Clone(gs.Labels)
	gs.Annotations = maps.Clone(gs.Annotations)
	gs.Counters = maps.Clone(gs.Counters)
	gs.Lists = maps.Clone(gs.Lists)
	for name, list := range gs.Lists {
		gs.Lists[name] = List{Values: slices.Clone(list.Values), Capacity: list.Capacity}
	}
	return gs
}

// allocate applies req. Like Agones, it skips an action that cannot be applied
// and still succeeds.
func (gs *GameServer) allocate(req *allocationpb.AllocationRequest) {
	if !gs.Allocated {
		gs.Matches++
	}
	gs.Allocated = true
	gs.patch(wire.Patch(req))
	for name, action := range req.GetCounters() {
		if counter, ok := gs.Counters[name]; ok {
			gs.Counters[name] = counter.after(action)
		}
	}
	for name, action := range req.GetLists() {
		if list, ok := gs.Lists[name]; ok {
			gs.Lists[name] = list.after(action)
		}
	}
}

func (gs *GameServer) patch(patch *allocationpb.MetaPatch) {
	maps.Copy(gs.Labels, patch.GetLabels())
	maps.Copy(gs.Annotations, patch.GetAnnotations())
	gs.Annotations[lastAllocated] = time.Now().UTC().Format(time.RFC3339Nano)
}

func (c Counter) after(action *allocationpb.CounterAction) Counter {
	if capacity := action.GetCapacity(); capacity != nil {
		c.Capacity = capacity.GetValue()
		c.Count = min(c.Count, c.Capacity)
	}
	switch action.GetAction().GetValue() {
	case "Increment":
		c.Count += action.GetAmount().GetValue()
	case "Decrement":
		c.Count -= action.GetAmount().GetValue()
	default: // a count above its capacity stays there
		return c
	}
	c.Count = max(0, min(c.Count, c.Capacity))
	return c
}

// after adds before it deletes, so a deletion makes no room for an addition.
func (l List) after(action *allocationpb.ListAction) List {
	if capacity := action.GetCapacity(); capacity != nil && capacity.GetValue() <= maxListCapacity {
		l.Capacity = capacity.GetValue()
		l.Values = l.Values[:min(int64(len(l.Values)), l.Capacity)]
	}
	for _, value := range action.GetAddValues() {
		if !slices.Contains(l.Values, value) {
			l.Values = append(l.Values, value)
		}
		l.Values = l.Values[:min(int64(len(l.Values)), l.Capacity)]
	}
	l.Values = slices.DeleteFunc(l.Values, func(value string) bool {
		return slices.Contains(action.GetDeleteValues(), value)
	})
	return l
}

// reply shares maps and slices with gs.
func (gs GameServer) reply(number int) *allocationpb.AllocationResponse {
	reply := &allocationpb.AllocationResponse{
		GameServerName: gs.Name,
		Ports:          []*allocationpb.AllocationResponse_GameServerStatusPort{{Name: "default", Port: int32(7000 + number%1000)}},
		Address:        "127.0.0.1",
		Addresses:      []*allocationpb.AllocationResponse_GameServerStatusAddress{{Type: "InternalIP", Address: "127.0.0.1"}},
		NodeName:       "node-1",
		Source:         wire.LocalSource,
		Metadata:       &allocationpb.AllocationResponse_GameServerMetadata{Labels: gs.Labels, Annotations: gs.Annotations},
		Counters:       map[string]*allocationpb.AllocationResponse_CounterStatus{},
		Lists:          map[string]*allocationpb.AllocationResponse_ListStatus{},
	}
	for name, c := range gs.Counters {
		reply.Counters[name] = &allocationpb.AllocationResponse_CounterStatus{
			Count:    wrapperspb.Int64(c.Count),
			Capacity: wrapperspb.Int64(c.Capacity),
		}
	}
	for name, l := range gs.Lists {
		reply.Lists[name] = &allocationpb.AllocationResponse_ListStatus{Values: l.Values, Capacity: wrapperspb.Int64(l.Capacity)}
	}
	return reply
}
