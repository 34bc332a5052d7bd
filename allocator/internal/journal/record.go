package journal

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/allocrouter/allocrouter/allocator/internal/idempotency"
	"github.com/allocrouter/allocrouter/allocator/internal/labels"
	"github.com/allocrouter/allocrouter/allocator/internal/routes"
	"github.com/allocrouter/allocrouter/allocator/store"
)

// format is the version of the records. Every later release must read it.
const format = 1

// errUnreadable is about one record, and says nothing of the store's health.
var errUnreadable = errors.New("the record cannot be read")

// record is what the store holds for one key, or for one call that has none. It
// is stored as a line of JSON, followed by the encoded reply if there is one.
type record struct {
	Format int `json:"v"`
	// Generation changes whenever writes to the record may have been lost. So
	// within one, an attempt that is no longer listed was settled by someone.
	Generation uint32 `json:"gen"`
	// Owner is the router that answers for the call and the attempts, for as long as its lease.
	Owner string `json:"owner,omitempty"`
	// Calling is set while the owner is allocating.
	Calling bool `json:"calling,omitempty"`
	// KeyLabel tells the request of the call, or of Given, from a different one.
	KeyLabel string          `json:"request,omitempty"`
	Attempts []storedAttempt `json:"attempts,omitempty"`
	Given    *storedServer   `json:"given,omitempty"`
	// Released names the last server that the key gave back.
	Released string `json:"released,omitempty"`

	lapsed, intact bool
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
	ID       string  `json:"id"`
	State    State   `json:"state"`
	Trail    [4]byte `json:"trail"`
	KeyLabel string  `json:"request,omitempty"`
	KeyText  string  `json:"key,omitempty"`
	Shared   bool    `json:"shared,omitempty"`
	Counted  bool    `json:"counted,omitempty"`
}

type storedServer struct {
	storedPlace
	Name   string `json:"name"`
	Choice int    `json:"choice,omitempty"`
	// Doubtful is set if it may have been released without the record showing that.
	Doubtful bool `json:"doubtful,omitempty"`
	reply    []byte
}

func decode(stored store.Record) (record, error) {
	r := record{Format: format, lapsed: stored.Lapsed, intact: stored.Intact}
	if len(stored.Value) > 0 {
		header, reply, _ := bytes.Cut(stored.Value, []byte("\n"))
		if err := json.Unmarshal(header, &r); err != nil {
			return r, fmt.Errorf("%w: %w", errUnreadable, err)
		}
		if r.Format != format {
			return r, fmt.Errorf("%w: it has format %d, and this release reads format %d", errUnreadable, r.Format, format)
		}
		if r.Given != nil {
			r.Given.reply = reply
		}
	}
	if len(stored.Value) == 0 || !stored.Intact {
		r.distrust()
	}
	return r, nil
}

// distrust is for a record that may have lost writes, such as the one that said
// that an attempt's server was given to its caller.
func (r *record) distrust() {
	r.Generation = rand.Uint32() | 1
	if r.Given != nil {
		r.Given.Doubtful = true
	}
	for i := range r.Attempts {
		if r.Attempts[i].State == Sent {
			r.Attempts[i].State = Doubtful
		}
	}
}

func (r *record) encode() []byte {
	value, _ := json.Marshal(r) // it has no type that can fail
	if r.Given != nil {
		value = slices.Concat(value, []byte("\n"), r.Given.reply)
	}
	return value
}

func (r *record) clone() record {
	copied := *r
	copied.Attempts = slices.Clone(r.Attempts)
	return copied
}

// find returns nil if the attempt is not listed.
func (r *record) find(id string) *storedAttempt {
	for i := range r.Attempts {
		if r.Attempts[i].ID == id {
			return &r.Attempts[i]
		}
	}
	return nil
}

func (r *record) remove(id string) {
	r.Attempts = slices.DeleteFunc(r.Attempts, func(a storedAttempt) bool { return a.ID == id })
}

// give makes allocation the key's, unless it has one or has given that one back.
func (r *record) give(allocation *idempotency.Allocation) {
	if allocation == nil || r.Given != nil || r.Released == allocation.Server {
		return
	}
	r.KeyLabel = allocation.KeyLabel
	r.Given = &storedServer{
		storedPlace: storedPlace(allocation.Place), Name: allocation.Server, Choice: allocation.Choice, reply: allocation.EncodedReply,
	}
	r.Attempts = slices.DeleteFunc(r.Attempts, func(a storedAttempt) bool { return a.State == Reported })
}

// release takes a server from the key.
func (r *record) release(server string) {
	r.Released = server
	if r.Given != nil && r.Given.Name == server {
		r.Given = nil
	}
}

// needsOwner reports whether someone must answer for the record.
func (r *record) needsOwner() bool {
	return r.Calling || slices.ContainsFunc(r.Attempts, func(a storedAttempt) bool { return a.State != Reported })
}

func (r *record) allocation() *idempotency.Allocation {
	if r.Given == nil {
		return nil
	}
	return &idempotency.Allocation{
		Place: routes.Place(r.Given.storedPlace), KeyLabel: r.KeyLabel, Choice: r.Given.Choice, Server: r.Given.Name, EncodedReply: r.Given.reply,
	}
}

// maxKeyText bounds what is stored of a key, which only serves to name it in an orphan's report.
const maxKeyText = 256

func (a Attempt) stored() storedAttempt {
	return storedAttempt{
		storedPlace: storedPlace(a.Place),
		ID:          a.Labels.ID,
		State:       a.State,
		Trail:       a.Labels.Trail,
		KeyLabel:    a.Labels.Key.Label,
		KeyText:     a.KeyText[:min(len(a.KeyText), maxKeyText)],
		Shared:      a.Labels.Shared,
		Counted:     a.Counted,
	}
}

func (a storedAttempt) attempt(id store.ID) Attempt {
	attempt := Attempt{Place: routes.Place(a.storedPlace), State: a.State, KeyText: a.KeyText, Counted: a.Counted}
	attempt.Labels = labels.Attempt{ID: a.ID, Shared: a.Shared, Trail: a.Trail}
	if a.KeyLabel != "" {
		attempt.Labels.Key = labels.Key{ID: labels.KeyID(id), Label: a.KeyLabel}
	}
	return attempt
}
