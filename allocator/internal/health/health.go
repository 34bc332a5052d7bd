// Package health decides whether a call should ask an endpoint in its turn, or
// only after all the others. It never hides one.
//
// A call asks [Endpoint.Admit] before an attempt, and tells [Endpoint.Observe]
// how the attempt ended. Every rule is a breaker: see breaker.go.
package health

// Reason is why an endpoint is asked later.
type Reason string

// The reasons. Admitted is none.
const (
	Admitted Reason = ""
	// Down means that it cannot be connected to.
	Down Reason = "down"
	// Failing means that it connects, and its allocations fail or hang.
	Failing Reason = "failing"
	// Full means that it keeps answering "no server" to such requests.
	Full Reason = "full"
)

// Request is what the rules need to know of a call.
type Request interface {
	// Fingerprint is equal for requests that want the same servers.
	Fingerprint() uint64
}

// Prober is a backend that checks its own connections in the background.
type Prober interface {
	// Down reports whether it cannot connect.
	Down() bool
}
