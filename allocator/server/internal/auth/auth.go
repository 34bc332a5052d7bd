// Package auth says who the caller of a request is, and what it may do.
package auth

import (
	"crypto/tls"
	"fmt"

	"github.com/allocrouter/allocrouter/internal/certs"
	"github.com/allocrouter/allocrouter/mtls"
)

const anyNamespace = "*"

// Rules are a server's trust and grants. The zero value lets everyone do everything.
// They are safe for concurrent use once they are no longer changed.
type Rules struct {
	// Trust vouches for clients. It is nil if the server leaves that to the program that embeds it.
	Trust *mtls.Server
	// Tokens is nil if the server takes none.
	Tokens Verifier
	// Pinned is the only namespace that may be used, if it is set.
	Pinned string

	grants    map[string]clientSet // by namespace; nil lets everyone in
	routers   clientSet
	keyScopes map[string]string // by client or file
}

// clientSet holds clients, and files that stand for all the clients that they vouch for.
type clientSet map[string]bool

func (s clientSet) with(clients []string) clientSet {
	if s == nil {
		s = clientSet{}
	}
	for _, client := range clients {
		s[client] = true
	}
	return s
}

// Grant lets clients use a namespace, or all for "*". From then on, what is not granted is refused.
func (r *Rules) Grant(namespace string, clients []string) {
	if r.grants == nil {
		r.grants = map[string]clientSet{}
	}
	r.grants[namespace] = r.grants[namespace].with(clients)
}

// AddRouters lets clients do what [Rules.CheckRequest] refuses to others.
func (r *Rules) AddRouters(clients []string) { r.routers = r.routers.with(clients) }

// HasGrants reports whether anything was granted.
func (r *Rules) HasGrants() bool { return r.grants != nil }

// Scope says whose allocations a client reaches in the in-process allocator: those of its scope of keys, or
// for a router those of all routers. It is empty, which reaches all, for a client with no name.
func (r *Rules) Scope(client string) string {
	switch {
	case client == "":
		return ""
	case r.isAmong(client, r.routers):
		return "routers"
	default:
		return "client " + r.KeyScope(client)
	}
}

// Identify names the client of a connection, whose state may be nil. It fails if the client is not trusted.
func (r *Rules) Identify(state *tls.ConnectionState) (client string, err error) {
	if state == nil {
		state = &tls.ConnectionState{}
	}
	switch {
	case r.Trust != nil:
		return r.Trust.Identify(state.PeerCertificates)
	case len(state.VerifiedChains) > 0:
		return certs.ClientName(state.VerifiedChains[0][0]), nil
	default:
		return "", nil
	}
}

// CheckNamespace returns why the client may not use the namespace, or nil.
func (r *Rules) CheckNamespace(client, namespace string) error {
	switch {
	case r.Pinned != "" && namespace != r.Pinned:
		return fmt.Errorf("this server allocates only in namespace %q, not in %.63q", r.Pinned, namespace)
	case !r.HasGrants(), r.isAmong(client, r.grants[namespace]), r.isAmong(client, r.grants[anyNamespace]):
		return nil
	default:
		return fmt.Errorf("client %.200q may not allocate in namespace %.63q", client, namespace)
	}
}

func (r *Rules) isAmong(client string, set clientSet) bool {
	return client != "" && (set[client] || set[r.fileOf(client)])
}
