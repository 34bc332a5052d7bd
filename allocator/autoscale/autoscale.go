// Package autoscale answers the webhook of Agones' FleetAutoscalers from a Router's
// demand, so that Fleets grow for the matches that wait.
//
// A FleetAutoscaler calls
//
//	POST /autoscale/CLUSTER?token=TOKEN&buffer=5&max=400
//
// CLUSTER is the name that the policies give its cluster. max is the most servers
// that the Fleet may have, and is required. buffer is the fewest spare ones, 1 by default.
//
// The calls of every Router that shares the store count, and any of them gives the
// same answer. Without a store, only this Router's calls count. Its decisions are in
// [allocator.Status].
package autoscale

import (
	"crypto/sha256"
	"crypto/subtle"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/internal/scaler"
)

// minTokenBytes keeps a token from being guessed.
const minTokenBytes = 16

// Handler is the webhook. Serve it over TLS, and keep its URLs out of logs, since they hold the token.
type Handler struct {
	scaler *scaler.Scaler
	tokens atomic.Pointer[[]digest]
	mux    http.ServeMux
}

type digest = [sha256.Size]byte

// New returns the webhook of router, for callers that have one of the tokens. See [Handler.SetTokens].
func New(router *allocator.Router, tokens ...string) (*Handler, error) {
	h := &Handler{scaler: scaler.Of(router)}
	if err := h.SetTokens(tokens...); err != nil {
		return nil, err
	}
	h.mux.HandleFunc("POST /autoscale/{cluster}", h.answer)
	h.scaler.Start()
	return h, nil
}

// SetTokens replaces the tokens. There must be at least one, and each must have
// at least 16 bytes. With two, FleetAutoscalers can move from one to the other.
func (h *Handler) SetTokens(tokens ...string) error {
	if len(tokens) == 0 {
		return errors.New("autoscale: a token is required")
	}
	digests := make([]digest, len(tokens))
	for i, token := range tokens {
		if len(token) < minTokenBytes {
			return fmt.Errorf("autoscale: token %d has %d bytes, and needs at least %d", i+1, len(token), minTokenBytes)
		}
		digests[i] = sha256.Sum256([]byte(token))
	}
	h.tokens.Store(&digests)
	return nil
}

// ServeHTTP answers any status but 200 with a line of text. Agones then leaves the Fleet as it is, or goes on in its Chain.
func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	given := sha256.Sum256([]byte(r.URL.Query().Get("token")))
	isGiven := func(token digest) bool { return subtle.ConstantTimeCompare(token[:], given[:]) == 1 }
	if !slices.ContainsFunc(*h.tokens.Load(), isGiven) {
		w.Header().Set("Connection", "close") // a stranger must not keep one open
		http.Error(w, "the query's token is missing or wrong", http.StatusUnauthorized)
		return
	}
	h.mux.ServeHTTP(w, r)
}

func (h *Handler) answer(w http.ResponseWriter, r *http.Request) {
	question, uid, err := readQuestion(w, r)
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		http.Error(w, fmt.Sprintf("the body has more than %d bytes", maxBodyBytes), http.StatusRequestEntityTooLarge)
		return
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}

	decision, err := h.scaler.Decide(r.Context(), question)
	switch {
	case errors.Is(err, scaler.ErrNoPolicy):
		text := fmt.Sprintf("no policy leads to namespace %q of a cluster named %q", question.Namespace, question.Cluster)
		http.Error(w, text, http.StatusNotFound)
	case err != nil:
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
	default:
		// To Agones, "scale": false means the replicas that exist, which would cancel those still to be made.
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(review{Response: &response{UID: uid, Scale: true, Replicas: decision.Replicas}}) // the caller has gone
	}
}
