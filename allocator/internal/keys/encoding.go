package keys

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/internal/agones"
	"github.com/allocrouter/allocrouter/allocator/internal/backend"
	"github.com/allocrouter/allocrouter/allocator/store"
	"github.com/allocrouter/allocrouter/internal/wire"
)

const (
	// format is the version of the stored records. Every later release must read it.
	// Older routers drop the fields that they do not know, so each new one is optional.
	format = 1
	// maxKeyText bounds what is stored of a key, which only serves to name it in an orphan's report.
	maxKeyText = 256
)

// storedRecord is a line of JSON, which the encoded reply follows if there is one.
type storedRecord struct {
	Format          int             `json:"v"`
	Generation      uint32          `json:"gen"`
	Owner           string          `json:"owner,omitempty"`
	Calling         bool            `json:"calling,omitempty"`
	Waiting         wire.Reason     `json:"waiting,omitempty"`
	Request         string          `json:"request,omitempty"`
	Attempts        []storedAttempt `json:"attempts,omitempty"`
	Given           *storedServer   `json:"given,omitempty"`
	Released        string          `json:"released,omitempty"`
	ReleasedAttempt string          `json:"releasedAttempt,omitempty"`
	Over            []string        `json:"over,omitempty"`

	Call     uint32    `json:"call,omitempty"`
	Canceled uint32    `json:"canceled,omitempty"`
	Arrived  time.Time `json:"arrived,omitzero"`
	Place    int       `json:"place,omitempty"`
	LeftAt   time.Time `json:"leftAt,omitzero"`
	Ticket   *Ticket   `json:"ticket,omitempty"`
	AskedAt  time.Time `json:"askedAt,omitzero"`
	Failure  *Failure  `json:"failure,omitempty"`
	// Offered is not Given, since an older router would give it out without collecting it. That one sees a claim.
	Offered   *storedServer `json:"offered,omitempty"`
	OfferedBy string        `json:"offeredBy,omitempty"`
}

type storedPlace struct {
	PolicyNamespace string `json:"policyNs,omitempty"`
	Policy          string `json:"policy"`
	Cluster         string `json:"cluster"`
	Endpoint        string `json:"endpoint"`
	Namespace       string `json:"ns"`
}

type storedAttempt struct {
	storedPlace
	ID          string       `json:"id"`
	State       attemptState `json:"state"`
	Trail       [4]byte      `json:"trail"`
	Request     string       `json:"request,omitempty"`
	KeyText     string       `json:"key,omitempty"`
	Shared      bool         `json:"shared,omitempty"`
	Returnable  bool         `json:"returnable,omitempty"`
	Counted     bool         `json:"counted,omitempty"`
	SentAt      time.Time    `json:"sentAt,omitzero"`
	AllocatedAt time.Time    `json:"allocatedAt,omitzero"`
}

type storedServer struct {
	storedPlace
	Name     string `json:"name"`
	Choice   int    `json:"choice,omitempty"`
	Doubtful bool   `json:"doubtful,omitempty"`
	Ended    bool   `json:"ended,omitempty"`
}

func (r *record) encode() []byte {
	stored := storedRecord{
		Format: format, Generation: r.generation, Owner: r.owner, Calling: r.state.hasCall(), Request: r.request,
		Released: r.released.name, ReleasedAttempt: r.released.attempt, Over: r.over,
		Canceled: r.canceled, Arrived: r.arrived.UTC(), Place: r.place, LeftAt: r.leftAt.UTC(),
		Ticket: r.ticket, AskedAt: r.askedAt.UTC(), Failure: r.failure, OfferedBy: r.offeredBy,
	}
	if r.state.hasCall() {
		stored.Call = r.callID
	}
	if r.state == waiting {
		stored.Waiting = r.waitingFor
	}
	for _, attempt := range r.attempts {
		stored.Attempts = append(stored.Attempts, encodeAttempt(attempt))
	}
	if r.server != nil {
		stored.Given = &storedServer{
			storedPlace: storedPlace(r.server.Place), Name: r.server.id.name, Choice: r.server.Choice,
			Doubtful: r.state > held, Ended: r.state == ended,
		}
	}
	if r.state == offered {
		stored.Calling = true
		stored.Offered, stored.Given = stored.Given, nil
	}
	header, _ := json.Marshal(stored) // it has no value that can fail
	if r.server == nil {
		return header
	}
	return slices.Concat(header, []byte("\n"), r.server.encodedReply)
}

func encodeAttempt(a Attempt) storedAttempt {
	return storedAttempt{
		storedPlace: storedPlace(a.Place), ID: a.Tag.ID, State: a.state, Trail: a.Tag.Trail, Request: a.Tag.Key.Label,
		KeyText: a.keyText[:min(len(a.keyText), maxKeyText)], Shared: a.Tag.Shared, Returnable: a.Tag.Returnable, Counted: a.counted,
		SentAt: a.sentAt.UTC(), AllocatedAt: a.allocatedAt.UTC(),
	}
}

// decode reads a record, and distrusts one that may have lost writes. An error
// is about this one record, and says nothing of the store's health.
func decode(id store.ID, from store.Record) (r record, err error) {
	if len(from.Value) > 0 {
		r, err = decodeValue(id, from.Value)
	}
	if err != nil {
		return r, fmt.Errorf("the record cannot be read: %w", err)
	}
	r.lapsed = from.Lapsed
	r.intact = from.Intact
	if !from.Intact {
		r.generation = newGeneration()
		r.distrust()
	}
	return r, nil
}

func newGeneration() uint32 { return rand.Uint32() | 1 }

func decodeValue(id store.ID, value []byte) (record, error) {
	header, encodedReply, _ := bytes.Cut(value, []byte("\n"))
	var stored storedRecord
	if err := json.Unmarshal(header, &stored); err != nil {
		return record{}, err
	}
	if stored.Format != format {
		return record{}, fmt.Errorf("it has format %d, and this release reads format %d", stored.Format, format)
	}
	r := record{
		state: stored.state(), owner: stored.Owner, request: stored.Request, callID: stored.Call, canceled: stored.Canceled,
		released: serverID{stored.Released, stored.ReleasedAttempt}, over: stored.Over, generation: stored.Generation,
		offeredBy: stored.OfferedBy,
		waitRecord: waitRecord{
			waitingFor: stored.Waiting, arrived: stored.Arrived, place: stored.Place, leftAt: stored.LeftAt,
			ticket: stored.Ticket, askedAt: stored.AskedAt, failure: stored.Failure,
		},
	}
	for _, attempt := range stored.Attempts {
		if attempt.Request != "" && len(attempt.Request) != agones.KeyLabelLength {
			return record{}, fmt.Errorf("attempt %.80q has a key of the wrong length", attempt.ID)
		}
		r.attempts = append(r.attempts, attempt.decode(id))
	}
	server := cmp.Or(stored.Given, stored.Offered)
	if server == nil {
		return r, nil
	}
	reply := new(allocationpb.AllocationResponse)
	if err := proto.Unmarshal(encodedReply, reply); err != nil {
		return record{}, err
	}
	r.server = &Allocation{
		Place: backend.Place(server.storedPlace), Choice: server.Choice, id: idOf(reply), encodedReply: encodedReply,
	}
	return r, nil
}

func (s *storedRecord) state() keyState {
	switch {
	case s.Given != nil && s.Given.Ended:
		return ended
	case s.Given != nil && s.Given.Doubtful:
		return unconfirmed
	case s.Given != nil:
		return held
	case s.Offered != nil:
		return offered
	case s.Calling && s.Waiting != "":
		return waiting
	case s.Calling:
		return claimed
	case s.Failure != nil:
		return failed
	default:
		return free
	}
}

func (s storedAttempt) decode(id store.ID) Attempt {
	a := Attempt{
		Tag: agones.Tag{ID: s.ID, Shared: s.Shared, Returnable: s.Returnable, Trail: s.Trail}, Place: backend.Place(s.storedPlace),
		state: s.State, keyText: s.KeyText, counted: s.Counted, sentAt: s.SentAt, allocatedAt: s.AllocatedAt,
	}
	if s.Request != "" {
		a.Tag.Key = agones.Key{ID: agones.KeyID(id), Label: s.Request}
	}
	return a
}
