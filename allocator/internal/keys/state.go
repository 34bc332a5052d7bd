package keys

// keyState is where a key is in its life. docs/architecture.md draws the transitions.
type keyState int

const (
	// free means that the key has no server, and that no call is getting one.
	free keyState = iota
	// failed is free, with the error that ended its ticket's wait.
	failed
	// claimed means that one router's call is asking the clusters.
	claimed
	// waiting means that this call stands in line for capacity.
	waiting
	// offered means that its ticket has got a server, which nobody has been told of yet.
	offered
	// held means that the key has a server.
	held
	// unconfirmed means that it has one, whose release the store may have missed.
	unconfirmed
	// ended means that its server was seen to have ended, or to have gone on to another match.
	ended
)

type event int

const (
	claim event = iota
	wait
	drop
	fail
	offer
	collect
	give
	doubt
	confirm
	end
	release
)

// transitions has every change of a key's state. An event that is not listed changes nothing.
var transitions = map[keyState]map[event]keyState{
	free:        {claim: claimed, offer: offered, give: held},
	failed:      {claim: claimed, offer: offered, give: held, drop: free},
	claimed:     {wait: waiting, drop: free, fail: failed, offer: offered, give: held},
	waiting:     {drop: free, fail: failed, offer: offered, give: held},
	offered:     {collect: held, doubt: unconfirmed, end: ended, release: free},
	held:        {doubt: unconfirmed, end: ended, release: free},
	unconfirmed: {confirm: held, end: ended, release: free},
	ended:       {release: free},
}

// apply reports whether the event changed the state.
func (s *keyState) apply(e event) bool {
	next, ok := transitions[*s][e]
	if ok {
		*s = next
	}
	return ok
}

func (s keyState) hasCall() bool   { return s == claimed || s == waiting }
func (s keyState) hasServer() bool { return s >= offered }
func (s keyState) isFree() bool    { return s <= failed }

// attemptState is what is known of an open attempt's server. The values are stored.
type attemptState string

const (
	// sent means that its router may still give the server to its caller.
	sent attemptState = "sent"
	// abandoned means that nobody was given the server through this attempt, and nobody will be.
	abandoned attemptState = "abandoned"
	// doubtful means that somebody may have been given it.
	doubtful attemptState = "doubtful"
	// reported means that the server was found and left alone. A repeat of the key may still have it.
	reported attemptState = "reported"
)

func (s attemptState) needsSearch() bool { return s == abandoned || s == doubtful }
