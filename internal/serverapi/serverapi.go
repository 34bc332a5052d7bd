// Package serverapi holds what package server, its clients and the two programs must agree on.
package serverapi

import "fmt"

// Reply headers that only the server sends.
const (
	// WaitedHeader is how long a call that may wait for capacity did wait, such as "1500ms".
	WaitedHeader = "allocrouter-waited"
	// TargetNamespaceHeader is the namespace of a game server that was found over REST.
	TargetNamespaceHeader = "allocrouter-target-namespace"
)

// ClientKey is what a server's Router knows a client's key as, so that each client
// has keys of its own. Its hash is stored on game servers, so the form must not change.
func ClientKey(client, key string) string { return fmt.Sprintf("%d:%s%s", len(client), client, key) }
