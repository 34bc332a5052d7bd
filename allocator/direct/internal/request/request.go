// Package request gives an allocation request the meaning that Agones gives it:
// whether it is valid, which servers it matches and in what order, and what it
// does to the one that it gets.
package request

import (
	"cmp"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"

	"google.golang.org/protobuf/proto"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/direct/internal/gameserver"
	"github.com/allocrouter/allocrouter/internal/wire"
)

// Request is one valid call. It shares nothing with the caller's message.
type Request struct {
	Namespace string
	// Selectors are tried in order. There is at least one.
	Selectors []*Selector
	Order     Order

	// id names the call's entry in a server's record.
	id       string
	scope    string
	patch    *allocationpb.MetaPatch
	counters map[string]*allocationpb.CounterAction
	lists    map[string]*allocationpb.ListAction
}

// Parse validates message. Its error names every field that is at fault. scope goes into the record.
func Parse(message *allocationpb.AllocationRequest, scope string) (*Request, error) {
	if err := validate(message); err != nil {
		return nil, err
	}
	message = proto.CloneOf(message) // a write can outlast its call
	r := &Request{
		Namespace: message.GetNamespace(),
		Order:     newOrder(message),
		id:        strconv.FormatUint(rand.Uint64(), 36),
		scope:     scope,
		patch:     wire.Patch(message),
		counters:  message.GetCounters(),
		lists:     message.GetLists(),
	}
	selectors := wire.Selectors(message)
	if len(selectors) == 0 {
		selectors = []*allocationpb.GameServerSelector{{}}
	}
	for _, selector := range selectors {
		r.Selectors = append(r.Selectors, newSelector(selector, r.isLookup(selector)))
	}
	return r, nil
}

// isLookup reports whether a selector only looks for an earlier allocation, by
// the labels of routers. In a request that has effects, only the selectors for
// its own key do: with any other, the caller means to add to that match.
func (r *Request) isLookup(selector *allocationpb.GameServerSelector) bool {
	labels := selector.GetMatchLabels()
	others := len(selector.GetMatchExpressions()) + len(selector.GetCounters()) + len(selector.GetLists())
	if stateOf(selector) != gameserver.Allocated || len(labels) == 0 || others > 0 || !allOwn(labels) {
		return false
	}
	if len(r.counters) == 0 && len(r.lists) == 0 && allOwn(r.patch.GetLabels()) && allOwn(r.patch.GetAnnotations()) {
		return true
	}
	key := r.label(gameserver.KeyLabel)
	return key != "" && slices.Contains(slices.Collect(maps.Values(labels)), key)
}

func allOwn(metadata map[string]string) bool {
	for name := range metadata {
		if !gameserver.IsOwn(name) {
			return false
		}
	}
	return true
}

func (r *Request) label(name string) string { return r.patch.GetLabels()[name] }

// Attempt returns the id that a router gave the request, or "".
func (r *Request) Attempt() string { return gameserver.AttemptIn(r.patch.GetLabels()) }

// ID returns the id of the request's entry in a server's record.
func (r *Request) ID() string { return r.id }

// Allocated reports whether the server's record shows this very call.
func (r *Request) Allocated(s *gameserver.Server) bool {
	return s.Find(gameserver.ByID(r.id)) != nil
}

// Reply describes the server that the request got. For a lookup, its labels name the allocation that was found.
func (r *Request) Reply(s *gameserver.Server) *allocationpb.AllocationResponse {
	if own := s.Find(gameserver.ByID(r.id)); own != nil && len(own.Attempts) > 0 {
		return s.Reply(own)
	}
	var found *gameserver.Entry
	for _, selector := range r.Selectors {
		if found == nil && selector.IsLookup {
			found = selector.entryIn(s)
		}
	}
	return s.Reply(found)
}

// Apply returns what the request makes of a server, or nil if none of the
// selectors up to that index matches it. The result is s itself if there is nothing to write.
func (r *Request) Apply(s *gameserver.Server, lastSelector int) *gameserver.Server {
	if s.Is(gameserver.Allocated) && r.Allocated(s) {
		return s
	}
	for _, selector := range r.Selectors[:lastSelector+1] {
		switch {
		case !selector.Matches(s):
		case selector.IsLookup:
			return r.relabel(s, selector.entryIn(s))
		default:
			return r.allocate(s)
		}
	}
	return nil
}

func (r *Request) allocate(s *gameserver.Server) *gameserver.Server {
	next := s.Clone()
	next.ForgetEarlierMatches()
	maps.Copy(next.Labels, r.patch.GetLabels())
	maps.Copy(next.Annotations, r.patch.GetAnnotations())
	r.act(next)

	backfills := func(s *Selector) bool { return s.State == gameserver.Allocated && !s.IsLookup }
	entry := gameserver.Entry{
		ID:    r.id,
		Scope: r.scope,
		Key:   r.label(gameserver.KeyLabel),
		KeyID: r.label(gameserver.KeyIDLabel),
		Whole: !slices.ContainsFunc(r.Selectors, backfills),
	}
	if attempt := r.Attempt(); attempt != "" {
		entry.Attempts = []string{attempt}
	}
	asked := map[string][]string{}
	for name, action := range r.lists {
		asked[name] = action.GetAddValues()
	}
	next.Allocate(entry, s, asked)
	return next
}

// relabel is what a lookup does: it sets the labels of routers, and the game sees no allocation.
func (r *Request) relabel(s *gameserver.Server, found *gameserver.Entry) *gameserver.Server {
	next := s.Clone()
	for name, value := range r.patch.GetLabels() {
		if gameserver.IsOwn(name) && s.Labels[name] != value {
			next.Labels[name] = value
		}
	}
	if maps.Equal(next.Labels, s.Labels) {
		return s
	}
	for name, value := range r.patch.GetAnnotations() {
		if gameserver.IsOwn(name) {
			next.Annotations[name] = value
		}
	}
	if found != nil && r.Attempt() != "" {
		next.NoteAttemptLabel(found)
	}
	return next
}

// Order ranks the servers that a selector matches.
type Order struct {
	// Packed puts servers on busier nodes first.
	Packed     bool
	priorities []*allocationpb.Priority
	// Key is equal for orders that are.
	Key string
}

func newOrder(message *allocationpb.AllocationRequest) Order {
	o := Order{Packed: message.GetScheduling() != allocationpb.AllocationRequest_Distributed, priorities: message.GetPriorities()}
	o.Key = encode(&allocationpb.AllocationRequest{Scheduling: message.GetScheduling(), Priorities: o.priorities})
	return o
}

// IsRandom reports whether every server that matches is as likely as another.
func (o Order) IsRandom() bool { return !o.Packed && len(o.priorities) == 0 }

// Compare ranks two servers whose nodes rank equally. The lesser goes first.
func (o Order) Compare(a, b *gameserver.Server) int {
	if order := o.ComparePriorities(a, b); order != 0 {
		return order
	}
	return cmp.Compare(a.Name, b.Name)
}

// ComparePriorities is Compare without the names.
func (o Order) ComparePriorities(a, b *gameserver.Server) int {
	for _, priority := range o.priorities {
		roomA, inA := room(a, priority)
		roomB, inB := room(b, priority)
		switch {
		case inA && !inB:
			return -1
		case inB && !inA:
			return 1
		case roomA == roomB:
		case priority.GetOrder() == allocationpb.Priority_Descending:
			return cmp.Compare(roomB, roomA)
		default:
			return cmp.Compare(roomA, roomB)
		}
	}
	return 0
}

func room(s *gameserver.Server, priority *allocationpb.Priority) (available int64, ok bool) {
	if priority.GetType() == allocationpb.Priority_List {
		list, ok := s.Lists[priority.GetKey()]
		return list.Available(), ok
	}
	counter, ok := s.Counters[priority.GetKey()]
	return counter.Available(), ok
}

func encode(message proto.Message) string {
	encoded, _ := proto.MarshalOptions{Deterministic: true}.Marshal(message) // validate has seen that its text is UTF-8
	return string(encoded)
}
