// Package calllog keeps and writes the records of a server's calls: the access
// log, the log of failures, and the recent calls that the status page shows.
package calllog

import (
	"time"

	"google.golang.org/grpc/status"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/internal/wire"
)

// The limits of a Line. Those on text are in bytes.
const (
	maxKey          = 256
	maxName         = 128
	maxError        = 1024
	maxAttemptError = 256
	maxAttempts     = 64
)

const (
	// smallRequest and fewAttempts bound a record that is kept as it is.
	smallRequest = 2048
	fewAttempts  = 4
	// recordBytes and attemptBytes are about what an entry and an attempt take in memory, without their text.
	recordBytes  = 512
	attemptBytes = 192
)

// Operation is what a call asked for. It is empty if it was refused before that was known.
type Operation string

// The operations.
const (
	Allocate Operation = "allocate"
	Release  Operation = "release"
	Find     Operation = "find"
)

// Call is a call that has ended. It must not change once it has been logged.
type Call struct {
	allocator.Record
	Operation Operation
	// Refused is set if it never reached the Router. Its Result is then the reason.
	Refused bool
	// Read is set if its request could be read, so that no selectors means any server.
	Read bool
	// RequestBytes is about what its request and options take in memory.
	RequestBytes int
}

// Line is a call as the access log has it, with its users' text bounded.
type Line struct {
	Time            time.Time    `json:"time"`
	Operation       Operation    `json:"operation,omitempty"`
	Result          string       `json:"result"`
	Refused         bool         `json:"refused,omitempty"`
	Key             string       `json:"key,omitempty"`
	Client          string       `json:"client,omitempty"`
	Namespace       string       `json:"namespace,omitempty"`
	Selectors       string       `json:"selectors,omitempty"`
	Preference      string       `json:"preference,omitempty"`
	DurationMillis  float64      `json:"durationMillis"`
	WaitedMillis    float64      `json:"waitedMillis,omitempty"`
	Attempts        []Attempt    `json:"attempts,omitempty"`
	AttemptsLeftOut int          `json:"attemptsLeftOut,omitempty"`
	PassedOver      []PassedOver `json:"passedOver,omitempty"`
	Cluster         string       `json:"cluster,omitempty"`
	Server          string       `json:"server,omitempty"`
	Address         string       `json:"address,omitempty"`
	Choice          int          `json:"choice,omitempty"`
	Replayed        bool         `json:"replayed,omitempty"`
	Error           string       `json:"error,omitempty"`
	TraceID         string       `json:"traceId,omitempty"`
}

// Attempt is an allocator.Attempt in a Line.
type Attempt struct {
	Cluster        string            `json:"cluster"`
	Policy         string            `json:"policy"`
	Endpoint       string            `json:"endpoint,omitempty"`
	ID             string            `json:"id,omitempty"`
	Outcome        allocator.Outcome `json:"outcome"`
	DurationMillis float64           `json:"durationMillis"`
	Error          string            `json:"error,omitempty"`
}

// PassedOver converts from allocator.PassedOver.
type PassedOver struct {
	Cluster string `json:"cluster"`
	Policy  string `json:"policy"`
	Reason  string `json:"reason"`
}

// entry is a call in bounded memory. The usual call is kept as it is, and costs
// nothing until it is read. Any other is made a Line at once, which lets go of its request.
type entry struct {
	call *Call
	line *Line
	// bytes is about what it takes in memory.
	bytes int
}

func newEntry(call *Call) entry {
	if call.Err == nil && call.RequestBytes <= smallRequest && len(call.Attempts) <= fewAttempts {
		return entry{call: call, bytes: recordBytes + call.RequestBytes + attemptBytes*len(call.Attempts)}
	}
	line := newLine(call)
	bytes := recordBytes + len(line.Key) + len(line.Selectors) + len(line.Preference) + len(line.Error)
	bytes += attemptBytes * len(line.PassedOver)
	for _, attempt := range line.Attempts {
		bytes += attemptBytes + len(attempt.Error)
	}
	return entry{line: line, bytes: bytes}
}

func (e entry) read() *Line {
	if e.line != nil {
		return e.line
	}
	return newLine(e.call)
}

// hasKey takes the key as a Line has it.
func (e entry) hasKey(key string) bool {
	if e.line != nil {
		return e.line.Key == key
	}
	return wire.Shorten(e.call.Key, maxKey) == key
}

func newLine(call *Call) *Line {
	line := &Line{
		Time:           call.Began.UTC(),
		Operation:      call.Operation,
		Result:         call.Result,
		Refused:        call.Refused,
		Key:            wire.Shorten(call.Key, maxKey),
		Client:         wire.Shorten(call.Client, maxKey),
		Namespace:      wire.Shorten(call.Namespace, maxName),
		Preference:     call.Preference(),
		DurationMillis: millis(call.Duration),
		WaitedMillis:   millis(call.Waited),
		Cluster:        call.Cluster,
		Server:         wire.Shorten(call.ServerName, maxKey),
		Address:        wire.Shorten(call.Address, maxKey),
		Choice:         call.Choice,
		Replayed:       call.Replayed,
	}
	if call.Read {
		line.Selectors = wire.DescribeSelectors(call.Selectors)
	}
	if call.hasFailed() {
		line.Error = wire.Shorten(status.Convert(call.Err).Message(), maxError)
	}
	if call.TraceID.IsValid() {
		line.TraceID = call.TraceID.String()
	}
	line.AttemptsLeftOut = max(len(call.Attempts)-maxAttempts, 0)
	for _, attempt := range call.Attempts[line.AttemptsLeftOut:] {
		line.Attempts = append(line.Attempts, newAttempt(attempt))
	}
	for _, passed := range call.PassedOver {
		line.PassedOver = append(line.PassedOver, PassedOver(passed))
	}
	return line
}

func newAttempt(a allocator.Attempt) Attempt {
	attempt := Attempt{
		Cluster:        a.Cluster,
		Policy:         a.Policy,
		Endpoint:       a.Endpoint,
		ID:             a.ID,
		Outcome:        a.Outcome,
		DurationMillis: millis(a.Duration),
	}
	if a.Err != nil && a.Outcome != allocator.OutcomeNoCapacity {
		attempt.Error = wire.Shorten(a.Err.Error(), maxAttemptError)
	}
	return attempt
}

func millis(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }
