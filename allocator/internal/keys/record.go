package keys

import (
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/internal/agones"
	"github.com/allocrouter/allocrouter/allocator/internal/backend"
	"github.com/allocrouter/allocrouter/internal/wire"
)

// record is all that is known of one key, or of one call that has none.
type record struct {
	state keyState
	// owner is the router that answers for the call and the attempts, for as long as its lease.
	owner string
	// request is the key's label, which tells the request of the call or the server from a different one.
	request string
	// callID names the call that has claimed the key, and canceled the last one that was cancelled.
	callID, canceled uint32
	waitRecord
	server *Allocation
	// offeredBy is the attempt that got the server of a ticket. It stays open until that server is collected.
	offeredBy string
	// released is the last server that the key gave back.
	released serverID
	attempts []Attempt
	// over is set only in the record of a reused server; see reuse.go.
	over []string

	// generation changes whenever writes to the record may have been lost. So
	// within one, an attempt that is no longer listed was settled by someone.
	generation uint32
	// lapsed and intact are as in store.Record.
	lapsed, intact bool
}

// waitRecord is the part of a record that is about waiting for capacity.
type waitRecord struct {
	// waitingFor is why the call waits: its clusters are full, or unavailable.
	waitingFor wire.Reason
	// arrived is what gives the call its place in line. place is that place, as of the last write.
	arrived time.Time
	place   int
	// leftAt is when a call that was waiting lost its callers or its router.
	leftAt time.Time

	ticket  *Ticket
	askedAt time.Time
	// failure is set in the state failed.
	failure *Failure
}

func (r *record) forgetWait() { r.waitRecord = waitRecord{} }

// interrupt ends a claim whose callers or router have gone, and keeps its place and its ticket.
func (r *record) interrupt() {
	if r.state.apply(drop) && !r.arrived.IsZero() {
		r.leftAt = time.Now()
	}
}

// Allocation is the server that a key was given. It never changes.
type Allocation struct {
	backend.Place
	// Choice is as in allocator.Report.
	Choice int

	id serverID
	// encodedReply is a fraction of the size of the message.
	encodedReply []byte
}

// serverID tells one match on a game server from the next. The records of an
// older release, and replies without labels, have only the name.
type serverID struct{ name, attempt string }

func idOf(reply *allocationpb.AllocationResponse) serverID {
	return serverID{name: reply.GetGameServerName(), attempt: agones.HistoryOf(reply).Attempt()}
}

func newAllocation(place backend.Place, choice int, reply *allocationpb.AllocationResponse) *Allocation {
	place.Endpoint = reply.GetSource()
	encoded, _ := proto.Marshal(reply) // it has just been decoded
	return &Allocation{Place: place, Choice: choice, id: idOf(reply), encodedReply: encoded}
}

// Reply returns a copy of the reply that the key's caller got.
func (a *Allocation) Reply() *allocationpb.AllocationResponse {
	reply := new(allocationpb.AllocationResponse)
	_ = proto.Unmarshal(a.encodedReply, reply) // decode has checked it
	return reply
}

// Attempt is an attempt whose outcome is open.
type Attempt struct {
	Tag   agones.Tag
	Place backend.Place

	state attemptState
	// keyText is the idempotency key as the caller wrote it.
	keyText string
	// counted is set if its request had counter actions.
	counted bool
	// sentAt is on its router's clock. allocatedAt is on the cluster's, and is zero unless its reply came.
	sentAt, allocatedAt time.Time
}

// MayStillTakeServer reports whether the attempt's search has yet to end.
func (a Attempt) MayStillTakeServer() bool { return a.state != reported }

func (r *record) clone() record {
	copied := *r
	copied.attempts = slices.Clone(r.attempts)
	return copied
}

// find returns nil if the attempt is not listed.
func (r *record) find(id string) *Attempt {
	for i := range r.attempts {
		if r.attempts[i].Tag.ID == id {
			return &r.attempts[i]
		}
	}
	return nil
}

func (r *record) remove(id string) {
	r.attempts = slices.DeleteFunc(r.attempts, func(a Attempt) bool { return a.Tag.ID == id })
}

// put lists an attempt, in place of any with its id.
func (r *record) put(attempt Attempt) {
	r.remove(attempt.Tag.ID)
	r.attempts = append(r.attempts, attempt)
}

// holds reports whether the key has that very allocation.
func (r *record) holds(id serverID) bool { return r.server != nil && r.server.id == id }

// give makes server the key's, unless it has one.
func (r *record) give(server *Allocation, request string) {
	if server != nil && r.state.apply(give) {
		r.setServer(server, request)
	}
}

// offer is give for a ticket. attempt is the one that got the server.
func (r *record) offer(server *Allocation, request string, attempt Attempt) {
	if !r.state.apply(offer) {
		return
	}
	askedAt := r.askedAt
	r.setServer(server, request)
	r.askedAt = askedAt
	if attempt.Tag.IsSet() {
		attempt.state = sent
		r.put(attempt)
		r.offeredBy = attempt.Tag.ID
	}
}

// withdrawOffer frees the key of a server that nobody has collected, and leaves that to a search.
func (r *record) withdrawOffer() (withdrawn bool) {
	if r.state != offered {
		return false
	}
	if attempt := r.find(r.offeredBy); attempt != nil {
		attempt.state = abandoned
	}
	r.release(r.server.id)
	return true
}

// collect reports whether the key has that server.
func (r *record) collect(id serverID) bool {
	if !r.holds(id) {
		return false
	}
	r.state.apply(collect)
	r.remove(r.offeredBy)
	r.offeredBy = ""
	r.forgetWait()
	return true
}

func (r *record) setServer(server *Allocation, request string) {
	r.forgetWait()
	r.server = server
	r.request = request
	if r.released.name == server.id.name { // the game server has been reused, or was not released after all
		r.released = serverID{}
	}
	r.attempts = slices.DeleteFunc(r.attempts, func(a Attempt) bool { return a.state == reported })
}

// release notes that a server was given back, and frees the key if it was the key's.
func (r *record) release(id serverID) {
	r.released = id
	if r.holds(id) {
		r.state.apply(release)
		r.server = nil
		r.offeredBy = ""
		r.forgetWait()
	}
}

// distrust is for a record that may have lost writes, such as a release, or the
// one that said that an attempt's server was given to its caller.
func (r *record) distrust() {
	r.state.apply(doubt)
	for i := range r.attempts {
		if r.attempts[i].state == sent {
			r.attempts[i].state = doubtful
		}
	}
}

// needsOwner reports whether a router must answer for the record.
func (r *record) needsOwner() bool {
	return r.state.hasCall() || r.state == offered || slices.ContainsFunc(r.attempts, Attempt.MayStillTakeServer)
}

// hasHistory reports whether the record says something that must outlast its calls.
func (r *record) hasHistory() bool {
	hasWait := r.state == failed || r.canceled != 0 || !r.leftAt.IsZero()
	return hasWait || r.server != nil || r.released.name != "" || len(r.attempts) > 0 || len(r.over) > 0
}
