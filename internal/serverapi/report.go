package serverapi

import (
	"encoding/json"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/allocrouter/allocrouter/internal/outcome"
	"github.com/allocrouter/allocrouter/internal/wire"
)

// ReportHeader holds a Report as JSON, for a gRPC client that asked with wire.WantsReportHeader.
const ReportHeader = "allocrouter-report-bin"

// maxReportBytes keeps the headers within the 4 KiB that nginx takes by default. Past that, the reply would be lost.
const maxReportBytes = 2 << 10

// Report is allocator.Report, which this package cannot import.
type Report struct {
	wire.Served `json:"-"`
	Waited      time.Duration `json:"-"`

	Policy     string       `json:"policy,omitempty"`
	Endpoint   string       `json:"endpoint,omitempty"`
	Region     string       `json:"region,omitempty"`
	Attempts   []Attempt    `json:"attempts,omitempty"`
	PassedOver []PassedOver `json:"passedOver,omitempty"`
}

// Attempt is allocator.Attempt. Stage, Sent and Fix are those of a *transport.Error.
type Attempt struct {
	Cluster  string          `json:"cluster"`
	Policy   string          `json:"policy"`
	Endpoint string          `json:"endpoint,omitempty"`
	ID       string          `json:"id,omitempty"`
	Outcome  outcome.Outcome `json:"outcome"`
	Duration time.Duration   `json:"nanos"`
	Error    string          `json:"error,omitempty"`
	Stage    string          `json:"stage,omitempty"`
	Sent     bool            `json:"sent,omitempty"`
	Fix      string          `json:"fix,omitempty"`
}

// PassedOver is allocator.PassedOver.
type PassedOver struct {
	Cluster string `json:"cluster"`
	Policy  string `json:"policy"`
	Reason  string `json:"reason"`
}

// Header returns the name and the value of the ReportHeader. A long report loses its earliest attempts.
func (r Report) Header() []string {
	for {
		encoded, _ := json.Marshal(r) // strings and numbers always encode
		switch {
		case len(encoded) <= maxReportBytes:
			return []string{ReportHeader, string(encoded)}
		case len(r.Attempts) > max(len(r.PassedOver), 1):
			r.Attempts = r.Attempts[1:]
		case len(r.PassedOver) > 0:
			r.PassedOver = r.PassedOver[:len(r.PassedOver)-1]
		default:
			return nil
		}
	}
}

// ReadReport returns what a server's headers say of a call. What they lack, or garble, stays zero.
func ReadReport(get func(name string) []string) (r Report) {
	value := func(name string) string { return strings.Join(get(name), "") }
	_ = json.Unmarshal([]byte(value(ReportHeader)), &r)
	r.Cluster, _ = url.PathUnescape(value(wire.ClusterHeader))
	r.Choice, _ = strconv.Atoi(value(wire.ChoiceHeader))
	r.Replayed = value(wire.ReplayedHeader) != ""
	r.Unconfirmed = value(wire.UnconfirmedHeader) != ""
	r.Waited, _ = time.ParseDuration(value(WaitedHeader))
	return r
}
