// Package mtls loads certificates, follows their renewal, and decides whom to
// trust, for clients and for servers.
package mtls

import (
	"context"
	"fmt"
	"slices"
)

// Secret is a client's credentials, in PEM, as a Kubernetes TLS Secret holds them.
type Secret struct {
	// Namespace and Name say which policies it serves. An empty one matches
	// any; the closest match wins.
	Namespace, Name string
	// Certificate is tls.crt: the leaf, then any intermediates.
	Certificate []byte
	// Key is tls.key.
	Key []byte `json:"-"`
	// CA is ca.crt, which servers are checked against. It is optional.
	CA []byte
	// Token is token: a bearer token, which is sent with every call, and only over TLS.
	// It is optional, and with it the certificate is too.
	Token []byte `json:"-"`
}

// Format prints only the Secret's name, so that no verb shows the key or the token.
func (s Secret) Format(f fmt.State, _ rune) {
	_, _ = fmt.Fprintf(f, "Secret %s/%s", s.Namespace, s.Name)
}

// Source supplies Secrets and their renewals.
type Source interface {
	// Watch calls update with all the Secrets, once at the start and again
	// after every change, one call at a time, until ctx ends. It returns an
	// error only when it cannot get a first set. A source that will not change
	// again may return nil early.
	Watch(ctx context.Context, update func(Update)) error
}

// Update is the state of a Source. The receiver keeps it, so the source must
// not change it afterwards.
type Update struct {
	// Secrets is the whole set. A source need not check them: the router keeps
	// the last good version of one that does not parse.
	Secrets []Secret
	// Problems says what could not be read, and why.
	Problems []error
	// Stale is why Secrets may be out of date. It is nil while all is well.
	Stale error
}

// Static returns a Source of Secrets that never change.
func Static(secrets ...Secret) Source { return static(slices.Clone(secrets)) }

type static []Secret

func (s static) Watch(_ context.Context, update func(Update)) error {
	update(Update{Secrets: s})
	return nil
}
