package oidc

import (
	"context"
	"fmt"
	"log/slog"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-jose/go-jose/v4"
	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/allocrouter/allocrouter/allocator/server"
)

const (
	// refreshInterval is how long a key that its issuer has withdrawn may still be trusted.
	refreshInterval = 5 * time.Minute
	// retryInterval follows a fetch that failed. Tokens with unknown keys cause no more fetches than that either.
	retryInterval = 5 * time.Second
	// maxWaiting bounds the calls that wait for one issuer, since anyone can cause such a wait.
	maxWaiting = 256
)

var errNoKeys = fmt.Errorf("%w: its issuer's keys have not been fetched", server.ErrCannotVerify)

// keySet is one version of an issuer's keys.
type keySet struct{ keys []jose.JSONWebKey }

func (s *keySet) hasKeyOf(token *jose.JSONWebSignature) bool {
	id := token.Signatures[0].Header.KeyID
	return s != nil && id != "" && slices.ContainsFunc(s.keys, func(key jose.JSONWebKey) bool { return key.KeyID == id })
}

func (s *keySet) signed(token *jose.JSONWebSignature) bool {
	id := token.Signatures[0].Header.KeyID
	return s != nil && slices.ContainsFunc(s.keys, func(key jose.JSONWebKey) bool {
		if id != "" && id != key.KeyID {
			return false
		}
		_, err := token.Verify(key)
		return err == nil
	})
}

// keyring follows one issuer's keys. The last that it fetched stay in force while the issuer is down.
type keyring struct {
	Issuer
	logger  *slog.Logger
	keys    atomic.Pointer[keySet] // nil until the first fetch
	early   *rate.Limiter          // of the fetches that tokens cause
	wake    chan struct{}
	waiting *semaphore.Weighted

	mu      sync.Mutex
	fetched chan struct{} // closed when the fetch under way ends; nil if there is none
}

func newKeyring(issuer Issuer, logger *slog.Logger) *keyring {
	return &keyring{
		Issuer:  issuer,
		logger:  logger.With("issuer", issuer.URL),
		early:   rate.NewLimiter(rate.Every(retryInterval), 2),
		wake:    make(chan struct{}, 1),
		waiting: semaphore.NewWeighted(maxWaiting),
		fetched: make(chan struct{}),
	}
}

// keysThatSigned returns the set that has the token's key. If the present one does not, the issuer may have a new key.
func (k *keyring) keysThatSigned(ctx context.Context, token *jose.JSONWebSignature) (*keySet, error) {
	before := k.keys.Load()
	if before.signed(token) {
		return before, nil
	}
	// A known key that does not fit is a bad signature, and not a reason to say that the issuer is away.
	if err := k.awaitFetch(ctx); err != nil && !before.hasKeyOf(token) {
		return nil, err
	}
	switch now := k.keys.Load(); {
	case now == nil:
		return nil, errNoKeys
	case now != before && now.signed(token):
		return now, nil
	default:
		return nil, errSignature
	}
}

// awaitFetch waits for the fetch that is under way, or for a new one if the issuer may be asked again.
func (k *keyring) awaitFetch(ctx context.Context) error {
	k.mu.Lock()
	if k.fetched == nil && k.early.Allow() {
		k.fetched = make(chan struct{})
		k.wake <- struct{}{}
	}
	fetched := k.fetched
	k.mu.Unlock()
	if fetched == nil {
		return nil
	}
	if !k.waiting.TryAcquire(1) {
		return errNoKeys
	}
	defer k.waiting.Release(1)
	select {
	case <-fetched:
		return nil
	case <-ctx.Done():
		return errNoKeys
	}
}

func (k *keyring) follow(ctx context.Context) {
	failing := false
	for {
		keys, err := k.fetch(ctx)
		pause := refreshInterval
		switch {
		case ctx.Err() != nil:
		case err != nil:
			pause = retryInterval
			if !failing {
				k.logger.Warn("an issuer's keys cannot be fetched; those that are known stay in use", "error", err)
			}
		case failing || !reflect.DeepEqual(keys, k.keys.Load()):
			k.keys.Store(keys)
			k.logger.Info("an issuer's keys were loaded", "keys", len(keys.keys))
		}
		failing = err != nil
		k.endFetch()
		select {
		case <-ctx.Done():
			k.early.SetBurst(0) // nobody is left to fetch
			k.beginFetch()
			k.endFetch()
			return
		case <-k.wake:
		case <-time.After(pause):
		}
		k.beginFetch()
	}
}

// beginFetch has later tokens wait for this fetch, and not ask for another.
func (k *keyring) beginFetch() {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.fetched == nil {
		k.fetched = make(chan struct{})
	}
	select {
	case <-k.wake:
	default:
	}
}

func (k *keyring) endFetch() {
	k.mu.Lock()
	defer k.mu.Unlock()
	close(k.fetched)
	k.fetched = nil
}
