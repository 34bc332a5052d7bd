package auth

import (
	"fmt"
	"strings"
)

// AddToKeyScope gives clients the keys of a scope, in place of their own.
func (r *Rules) AddToKeyScope(scope string, clients []string) error {
	if r.keyScopes == nil {
		r.keyScopes = map[string]string{}
	}
	for _, client := range clients {
		if other, taken := r.keyScopes[client]; taken && other != scope {
			return fmt.Errorf("client %q is in two scopes of keys, %q and %q", client, other, scope)
		}
		r.keyScopes[client] = scope
	}
	return nil
}

// KeyScope says whose keys a client uses: those of its scope, or of its file's, or else its own.
func (r *Rules) KeyScope(client string) string {
	if scope, ok := r.keyScopes[client]; ok {
		return scope
	}
	if scope, ok := r.keyScopes[r.fileOf(client)]; ok {
		return scope
	}
	return client
}

// fileOf returns the file that vouches for a client, or the client itself if there is none.
func (r *Rules) fileOf(client string) string {
	if r.Trust == nil || IsBearer(client) {
		return client
	}
	file, _, _ := strings.Cut(client, "/")
	return file
}
