package backend

import "github.com/allocrouter/allocrouter/allocator/allocationpb"

// Sighting is what a cluster says of one allocation.
type Sighting struct {
	State State
	// Server is the game server as it is now, if the cluster showed it.
	Server *allocationpb.AllocationResponse
	// Err is why the cluster could not be asked.
	Err error
}

// State is what has become of an allocation.
type State int

// The states. The first two prove nothing.
const (
	// Unreachable means that the cluster could not be asked.
	Unreachable State = iota
	// Missed means that the cluster did not show the server. Its request may yet land,
	// and Agones hides a running server that another request got in the same batch.
	Missed
	// Running means that the server holds this allocation. If a lookup says so, it holds no other.
	Running
	// Shared means that the server may host other matches too.
	Shared
	// Kept means that a caller may have been given the server, through another router or a repeat of its key.
	Kept
	// Ended means that the server has ended, or has gone on to another match.
	Ended
	// Released means that the server was given back.
	Released
)
