package cli

import (
	"cmp"
	"fmt"
	"net"
	"strings"
	"time"

	"google.golang.org/protobuf/encoding/protojson"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/allocationpb"
)

// ending is how an allocation ended.
type ending string

const (
	endAllocated   ending = "allocated"
	endNoCapacity  ending = "no_capacity"
	endUnavailable ending = "unavailable"
	endNoPolicy    ending = "no_policy"
	endInvalid     ending = "invalid"
	endUnknown     ending = "unknown"
)

var endings = map[ending]struct {
	sentinel    error
	code        exitCode
	description string
}{
	endAllocated:   {nil, exitOK, "allocated"},
	endNoCapacity:  {allocator.ErrNoCapacity, exitNoCapacity, "no capacity: no server matches (a wrong fleet or namespace looks the same)"},
	endUnavailable: {allocator.ErrUnavailable, exitUnavailable, "unavailable: nothing was allocated"},
	endNoPolicy:    {allocator.ErrNoPolicy, exitNoPolicy, "no policy serves the request"},
	endInvalid:     {allocator.ErrInvalidRequest, exitInvalid, "the request is invalid"},
	endUnknown:     {allocator.ErrOutcomeUnknown, exitUnknown, "outcome unknown: a server may have been allocated"},
}

func (e ending) exitCode() exitCode { return endings[e].code }

type allocation struct {
	Result   ending        `json:"result"`
	Cluster  string        `json:"cluster,omitempty"`
	Server   *gameServer   `json:"server,omitempty"`
	Error    string        `json:"error,omitempty"`
	Duration time.Duration `json:"durationNanos"`
	Attempts []attempt     `json:"attempts,omitempty"`
	Orphans  []orphan      `json:"orphans,omitempty"`
}

type attempt struct {
	Cluster  string            `json:"cluster,omitempty"`
	Policy   string            `json:"policy,omitempty"`
	Endpoint string            `json:"endpoint,omitempty"`
	Outcome  allocator.Outcome `json:"outcome"`
	Duration time.Duration     `json:"durationNanos"`
	Fault    *fault            `json:"fault,omitempty"`
}

type orphan struct {
	State     allocator.OrphanState `json:"state"`
	Reason    string                `json:"reason"`
	Cluster   string                `json:"cluster"`
	Namespace string                `json:"namespace"`
	Attempt   string                `json:"attempt"`
	Server    string                `json:"server,omitempty"`
}

// gameServer is a reply, which has the JSON form of Agones' REST API.
type gameServer allocationpb.AllocationResponse

func (g *gameServer) MarshalJSON() ([]byte, error) {
	return protojson.MarshalOptions{EmitUnpopulated: true}.Marshal((*allocationpb.AllocationResponse)(g))
}

func (a *allocation) text(out *output) {
	for i, try := range a.Attempts {
		out.line("try %d  %s  %s  %s", i+1, strings.TrimSpace(try.Cluster+"  "+try.Endpoint), spaced(try.Outcome), rounded(try.Duration))
		if try.Fault != nil {
			try.Fault.text(out)
		}
	}
	switch {
	case a.Server != nil:
		out.table(a.serverRows())
	case len(a.Attempts) == 0:
		out.line("%s", a.Error)
	default:
		out.line("%s", endings[a.Result].description)
	}
	showOrphans(out, a.Orphans)
}

func (a *allocation) serverRows() [][]string {
	rows := [][]string{
		{"server", a.Server.GameServerName},
		{"cluster", cmp.Or(a.Cluster, a.Server.Source)},
		{"node", a.Server.NodeName},
	}
	for _, port := range a.Server.Ports {
		address := net.JoinHostPort(a.Server.Address, fmt.Sprint(port.GetPort()))
		rows = append(rows, []string{"address", fmt.Sprintf("%s (%s)", address, port.GetName())})
	}
	if len(a.Server.Ports) == 0 {
		rows = append(rows, []string{"address", a.Server.Address})
	}
	return rows
}

func showOrphans(out *output, orphans []orphan) {
	for _, o := range orphans {
		server := cmp.Or(o.Server, "any server labelled allocrouter/attempt="+o.Attempt)
		out.line("orphan (%s): %s in cluster %s, namespace %s: %s", o.State, server, o.Cluster, o.Namespace, o.Reason)
	}
}

func spaced[S ending | allocator.Outcome](word S) string {
	return strings.ReplaceAll(string(word), "_", " ")
}

func rounded(d time.Duration) time.Duration { return d.Round(100 * time.Microsecond) }
