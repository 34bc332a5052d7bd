package conformance_test

import (
	"fmt"
	"math"
	"math/rand/v2"

	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/internal/devtools/controlplane"
)

// The names and values are few, so that requests often match and servers often tie.
var (
	labelNames   = []string{"agones.dev/fleet", "mode", "map"}
	labelValues  = []string{"a", "b", "c", ""}
	counterNames = []string{"rooms", "bots"}
	listNames    = []string{"players", "mode"}
	listValues   = []string{"a", "ann", "bo", "cy", "di", "é \"<ed>\"", ""}
)

const (
	// nameLabel lets a selector name one server.
	nameLabel = "name"
	// rankCounter differs for every server, so a priority on it leaves no ties.
	rankCounter = "rank"
)

// dice makes random fleets and requests.
type dice struct {
	*rand.Rand
	servers int
	// forFake keeps to what the fake models. It has one node and two states, and breaks ties by age where Agones goes by name.
	forFake bool
}

func oneOf[T any](d *dice, values ...T) T { return values[d.IntN(len(values))] }

func (d *dice) oneIn(n int) bool { return d.IntN(n) == 0 }

// some returns each of the values with a chance of one in n, in any order.
func (d *dice) some(n int, values []string) (chosen []string) {
	for _, i := range d.Perm(len(values)) {
		if d.oneIn(n) {
			chosen = append(chosen, values[i])
		}
	}
	return chosen
}

// number is small, but now and then one that an allocator must refuse or cut.
func (d *dice) number() int64 {
	if d.oneIn(60) {
		return oneOf[int64](d, -1, 1000, 1001, 1<<53+1, math.MaxInt64)
	}
	return d.Int64N(7)
}

func (d *dice) bound() int64 {
	if d.oneIn(3) {
		return d.number()
	}
	return 0
}

func (d *dice) maybeNumber(n int) *wrapperspb.Int64Value {
	if d.oneIn(n) {
		return wrapperspb.Int64(d.number())
	}
	return nil
}

func (d *dice) labels(n int) labels {
	chosen := labels{}
	for _, name := range d.some(n, labelNames) {
		chosen[name] = oneOf(d, labelValues...)
	}
	if d.oneIn(400) {
		chosen[oneOf(d, "a b", "k")] = oneOf(d, "-v", "v")
	}
	return chosen
}

func serverName(i int) string { return fmt.Sprintf("gs-%03d", i) }

func (d *dice) fleet() (servers []controlplane.GameServer) {
	d.servers = oneOf(d, 8, 40, 100, 160)
	nodes := oneOf(d, 1, 3, 10, 40)
	for i := range d.servers {
		gs := gameServer{Labels: labels{nameLabel: serverName(i)}, Allocated: d.oneIn(3), Counters: counters{}, Lists: lists{}}
		for _, name := range labelNames {
			if !d.oneIn(5) {
				gs.Labels[name] = oneOf(d, labelValues...)
			}
		}
		resource := resourceOf(serverName(i), gs)
		for _, name := range counterNames {
			if !d.oneIn(5) { // a count may be above its capacity
				resource.Status.Counters[name] = controlplane.Counter{Count: d.Int64N(4), Capacity: 2 + d.Int64N(6)}
			}
		}
		for _, name := range listNames {
			if !d.oneIn(5) {
				resource.Status.Lists[name] = controlplane.List{Values: d.some(4, listValues), Capacity: 2 + d.Int64N(6)}
			}
		}
		if d.forFake {
			resource.Status.Counters[rankCounter] = controlplane.Counter{Capacity: int64(i)}
		} else {
			resource.Status.NodeName = fmt.Sprint("node-", d.IntN(nodes))
			resource.Status.Ports = append(resource.Status.Ports, controlplane.Port{Name: oneOf(d, "a", "z"), Port: 7000 + i})
			if d.oneIn(10) {
				resource.Status.State = oneOf(d, "Reserved", "Scheduled", "Unhealthy", "Shutdown")
			}
		}
		servers = append(servers, resource)
	}
	return servers
}

func (d *dice) selector() *allocationpb.GameServerSelector {
	s := &allocationpb.GameServerSelector{
		MatchLabels:     d.labels(6),
		GameServerState: oneOf[allocationpb.GameServerSelector_GameServerState](d, 0, 0, 0, 1, 1, 1, 1, 7),
		Counters:        map[string]*allocationpb.CounterSelector{},
		Lists:           map[string]*allocationpb.ListSelector{},
	}
	for _, name := range d.some(8, labelNames) {
		operator := oneOf[allocationpb.LabelMatchExpressions_Operator](d, 0, 1, 2, 3, 9)
		expression := &allocationpb.LabelMatchExpressions{Key: name, Operator: operator}
		takesValues := expression.Operator != allocationpb.LabelMatchExpressions_Exists &&
			expression.Operator != allocationpb.LabelMatchExpressions_DoesNotExist
		if takesValues != d.oneIn(40) {
			expression.Values = append(d.some(3, labelValues), oneOf(d, labelValues...))
		}
		s.MatchExpressions = append(s.MatchExpressions, expression)
	}
	for _, name := range d.some(5, counterNames) {
		s.Counters[name] = &allocationpb.CounterSelector{
			MinCount: d.bound(), MaxCount: d.bound(), MinAvailable: d.bound(), MaxAvailable: d.bound(),
		}
	}
	for _, name := range d.some(6, listNames) {
		s.Lists[name] = &allocationpb.ListSelector{MinAvailable: d.bound(), MaxAvailable: d.bound()}
		if d.oneIn(2) {
			s.Lists[name].ContainsValue = oneOf(d, listValues...)
		}
	}
	return s
}

func (d *dice) selectors(most int) (selectors []*allocationpb.GameServerSelector) {
	for range d.IntN(most + 1) {
		selectors = append(selectors, d.selector())
	}
	return selectors
}

func (d *dice) patch() *allocationpb.MetaPatch {
	if d.oneIn(2) {
		return nil
	}
	patch := &allocationpb.MetaPatch{Labels: d.labels(4), Annotations: labels{}}
	for _, name := range d.some(4, []string{"note", "Studio.example/Map", lastAllocated}) {
		patch.Annotations[name] = oneOf(d, listValues...)
	}
	return patch
}

func (d *dice) request() *allocationpb.AllocationRequest {
	req := &allocationpb.AllocationRequest{
		GameServerSelectors: d.selectors(3),
		Scheduling:          oneOf[allocationpb.AllocationRequest_SchedulingStrategy](d, 0, 0, 0, 1, 1, 5),
		Metadata:            d.patch(),
		MetaPatch:           d.patch(),
	}
	if d.oneIn(4) {
		req.PreferredGameServerSelectors = d.selectors(2)
	}
	if d.oneIn(4) {
		req.RequiredGameServerSelector = d.selector()
	}
	for range oneOf(d, 0, 0, 1, 1, 2, 3) {
		priority := &allocationpb.Priority{Key: oneOf(d, counterNames...), Order: oneOf[allocationpb.Priority_Order](d, 0, 1, 1, 4)}
		if d.oneIn(2) {
			priority.Type, priority.Key = allocationpb.Priority_List, oneOf(d, listNames...)
		}
		if d.oneIn(60) {
			priority.Type, priority.Key = 3, oneOf(d, "", "rooms", "absent")
		}
		req.Priorities = append(req.Priorities, priority)
	}
	if d.forFake {
		req.Priorities = append(req.Priorities, &allocationpb.Priority{Key: rankCounter})
	}
	if req.Scheduling == allocationpb.AllocationRequest_Distributed && len(req.Priorities) == 0 {
		named := d.selector() // the choice is at random, so leave only one
		named.MatchLabels = labels{nameLabel: serverName(d.IntN(d.servers))}
		req.GameServerSelectors = []*allocationpb.GameServerSelector{named}
	}
	d.addActions(req)
	return req
}

func (d *dice) addActions(req *allocationpb.AllocationRequest) {
	req.Counters = map[string]*allocationpb.CounterAction{}
	req.Lists = map[string]*allocationpb.ListAction{}
	for _, name := range d.some(3, counterNames) {
		action := &allocationpb.CounterAction{Capacity: d.maybeNumber(4)}
		if !d.oneIn(5) {
			action.Action = wrapperspb.String(oneOf(d, "Increment", "Increment", "Increment", "Decrement", "Decrement", "increment"))
		}
		if (action.Action != nil) != d.oneIn(60) {
			action.Amount = wrapperspb.Int64(d.number())
		}
		req.Counters[name] = action
	}
	for _, name := range d.some(3, listNames) {
		added := append(d.some(5, listValues), d.some(8, listValues)...)
		req.Lists[name] = &allocationpb.ListAction{Capacity: d.maybeNumber(4), AddValues: added, DeleteValues: d.some(6, listValues)}
	}
}
