package cli

import (
	"cmp"
	"fmt"
	"net"
	"strings"
	"time"

	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/internal/wire"
)

// ending is how a call ended.
type ending string

const (
	endAllocated   ending = "allocated"
	endNoCapacity  ending = "no_capacity"
	endUnavailable ending = "unavailable"
	endNoPolicy    ending = "no_policy"
	endInvalid     ending = "invalid"
	endUnknown     ending = "unknown"
	endNoRegion    ending = "no_region"
	endFound       ending = "found"
	endReleased    ending = "released"
	endNotFound    ending = "not_found"
	endShared      ending = "shared"
	endEnded       ending = "ended"
	endPending     ending = "pending"
	endCanceled    ending = "canceled"
)

var endings = map[ending]struct {
	code        exitCode
	description string
}{
	endAllocated:   {exitOK, "allocated"},
	endNoCapacity:  {exitNoCapacity, "no capacity: no server matches (a wrong fleet or namespace looks the same)"},
	endUnavailable: {exitUnavailable, "unavailable: nothing was allocated"},
	endNoPolicy:    {exitNoPolicy, "no policy serves the request"},
	endInvalid:     {exitInvalid, "the request is invalid"},
	endUnknown:     {exitUnknown, "outcome unknown: a server may have been allocated"},
	endNoRegion:    {exitNoRegion, "no region is close enough"},
	endFound:       {exitOK, "found"},
	endReleased:    {exitOK, "released: the key is forgotten, and what it took is given back"},
	endNotFound:    {exitNotFound, "the key has no game server"},
	endEnded:       {exitEnded, "the key's match has ended: release the key, or use a new one"},
	endPending:     {exitPending, "the key is still waiting for a game server: ask with allocctl find within a minute"},
	endCanceled:    {exitCanceled, "the key was released before it got a game server"},
	endShared:      {exitShared, "the game server may host other matches"},
}

var endingOfReason = map[wire.Reason]ending{
	wire.NoCapacity:     endNoCapacity,
	wire.NoFleet:        endNoCapacity,
	wire.NoPolicy:       endNoPolicy,
	wire.NoRegion:       endNoRegion,
	wire.InvalidRequest: endInvalid,
	wire.OutcomeUnknown: endUnknown,
	wire.NotFound:       endNotFound,
	wire.Ended:          endEnded,
	wire.Pending:        endPending,
	wire.Canceled:       endCanceled,
	wire.Shared:         endShared,
}

// endingOfError is how a call ends that failed with the error of a Router or of a server.
func endingOfError(err error) ending {
	return cmp.Or(endingOfReason[wire.ReasonOf(status.Convert(err))], endUnavailable)
}

// placeOf returns the place in line that the error of a Router or of a server gives, or 0.
func placeOf(err error) int { return wire.PlaceOf(status.Convert(err)) }

func (e ending) exitCode() exitCode { return endings[e].code }

type allocation struct {
	Result      ending        `json:"result"`
	Cluster     string        `json:"cluster,omitempty"`
	Server      *gameServer   `json:"server,omitempty"`
	Place       int           `json:"place,omitempty"`
	Replayed    bool          `json:"replayed,omitempty"`
	Unconfirmed bool          `json:"unconfirmed,omitempty"`
	Error       string        `json:"error,omitempty"`
	Fix         string        `json:"fix,omitempty"`
	Duration    time.Duration `json:"durationNanos"`
	Waited      time.Duration `json:"waitedNanos,omitempty"`
	Attempts    []attempt     `json:"attempts,omitempty"`
	PassedOver  []passedOver  `json:"passedOver,omitempty"`
	Orphans     []orphan      `json:"orphans,omitempty"`

	// noFleet means that Error names a fleet which no cluster has.
	noFleet bool
}

type attempt struct {
	Cluster  string            `json:"cluster,omitempty"`
	Policy   string            `json:"policy,omitempty"`
	Endpoint string            `json:"endpoint,omitempty"`
	Outcome  allocator.Outcome `json:"outcome"`
	Duration time.Duration     `json:"durationNanos"`
	Fault    *fault            `json:"fault,omitempty"`
}

type passedOver struct {
	Cluster string `json:"cluster"`
	Policy  string `json:"policy"`
	Reason  string `json:"reason"`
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
	for _, passed := range a.PassedOver {
		out.line("passed over %s: %s", passed.Cluster, passed.Reason)
	}
	for i, try := range a.Attempts {
		out.line("try %d  %s  %s  %s", i+1, strings.TrimSpace(try.Cluster+"  "+try.Endpoint), spaced(try.Outcome), rounded(try.Duration))
		if try.Fault != nil {
			try.Fault.text(out)
		}
	}
	if a.Waited > 0 {
		out.line("waited %s for capacity", rounded(a.Waited))
	}
	switch {
	case a.Server != nil:
		out.table(a.Server.rows(a.Cluster))
		if a.Replayed {
			out.line("this is from an earlier call with this key")
		}
		showUnconfirmed(out, a.Unconfirmed)
	case len(a.Attempts) == 0, a.noFleet:
		out.line("%s", a.Error)
	default:
		out.line("%s", endings[a.Result].description)
	}
	showOrphans(out, a.Orphans)
}

func (g *gameServer) rows(cluster string) [][]string {
	rows := [][]string{
		{"server", g.GameServerName},
		{"cluster", cmp.Or(cluster, g.Source)},
		{"node", g.NodeName},
	}
	for _, port := range g.Ports {
		address := net.JoinHostPort(g.Address, fmt.Sprint(port.GetPort()))
		rows = append(rows, []string{"address", fmt.Sprintf("%s (%s)", address, port.GetName())})
	}
	if len(g.Ports) == 0 {
		rows = append(rows, []string{"address", g.Address})
	}
	return rows
}

func showUnconfirmed(out *output, unconfirmed bool) {
	if unconfirmed {
		out.line("unconfirmed: the cluster did not say that the match still runs")
	}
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
