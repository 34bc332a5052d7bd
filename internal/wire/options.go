package wire

import (
	"errors"
	"fmt"
	"time"

	"google.golang.org/grpc"
)

const (
	// MaxPreferences bounds the work that one request can ask for.
	MaxPreferences = 64
	// MaxWait bounds how long a call may wait for capacity.
	MaxWait = time.Hour
)

// Options are the per-call options, however they arrived.
type Options struct {
	Key        string
	Keyed      bool
	Label      string
	Prefer     []string
	Only       bool
	AtMostOnce bool
	Wait       time.Duration
	// Async has the call return if it must wait, and the wait go on as a ticket.
	Async   bool
	Latency *Latency
	// Cluster is the only cluster to ask, if Pinned.
	Cluster string
	Pinned  bool
	// WantsReport is for the server, and a Router ignores it.
	WantsReport bool

	// Only the server sets the rest, which have no header.

	// LocalOnly sends the request to the local allocator alone, if there is one.
	LocalOnly bool
	// StopWaiting ends the call's wait for capacity when it is closed.
	StopWaiting <-chan struct{}
	// RequestBytes is the request's encoded size, if the server has measured it and checked its counts.
	RequestBytes int
	// OwnsRequest means that nobody will change the request, so that a call which outlasts its caller needs no copy.
	OwnsRequest bool
}

// Option is a gRPC call option that a Router reads and a real connection ignores.
type Option struct {
	grpc.EmptyCallOption
	Apply func(*Options)
}

// ChoosesClusters reports whether the options say anything about where the request goes.
func (o *Options) ChoosesClusters() bool {
	return len(o.Prefer) > 0 || o.Only || o.Latency != nil || o.Pinned
}

// Validate returns what is wrong with the options, if anything.
func (o *Options) Validate() error {
	switch {
	case o.Keyed && o.Key == "":
		return errors.New("its idempotency key is empty, which would give every such match the same game server")
	case len(o.Prefer) > MaxPreferences:
		return fmt.Errorf("it has %d preferences, and the limit is %d", len(o.Prefer), MaxPreferences)
	case o.Wait < 0 || o.Wait > MaxWait:
		return fmt.Errorf("it would wait %v for capacity, and may wait from 0 to %v", o.Wait, MaxWait)
	case o.Async && (!o.Keyed || o.Wait == 0):
		return errors.New("a ticket needs an idempotency key and a time to wait for capacity")
	case o.Pinned && o.Cluster == "":
		return errors.New("the name of the cluster to allocate in is empty")
	case o.Latency == nil:
		return nil
	case len(o.Prefer) > 0 || o.Only:
		return errors.New("it has both a preference and latency steps, and may have only one")
	default:
		return o.Latency.validate()
	}
}
