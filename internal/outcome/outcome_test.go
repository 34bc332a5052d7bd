package outcome

import (
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/internal/wire"
)

func TestOfError(t *testing.T) {
	for name, row := range map[string]struct {
		failure *status.Status
		sent    bool
		want    Outcome
	}{
		"refused connection":                 {status.New(codes.Unavailable, "refused"), false, NotSent},
		"cut connection":                     {status.New(codes.Unavailable, "reset"), true, Unknown},
		"metadata that gRPC refuses":         {status.New(codes.Internal, `header key "x" contains illegal characters`), false, Invalid},
		"no server, as a 503":                {status.New(codes.Unavailable, wire.NoServerMessage), true, NoCapacity},
		"a router whose clusters are busy":   {wire.Unavailable.Status(codes.Aborted, ""), true, Contention},
		"a router whose clusters are down":   {wire.Unavailable.Status(codes.Unavailable, ""), true, Refused},
		"a router at its limit":              {wire.Overloaded.Status(codes.Unavailable, ""), true, Contention},
		"a router that lost a reply further": {wire.OutcomeUnknown.Status(codes.Unknown, wire.NoServerMessage), true, Unknown},
	} {
		if got := OfError(row.failure, row.sent); got != row.want {
			t.Errorf("%s: got %s, want %s", name, got, row.want)
		}
	}
}

func TestAnEmptySuccessIsNoCapacity(t *testing.T) {
	if got := OfReply(&allocationpb.AllocationResponse{}); got != NoCapacity {
		t.Errorf("an empty reply is %s", got)
	}
	if got := OfReply(&allocationpb.AllocationResponse{GameServerName: "gs"}); got != Allocated {
		t.Errorf("a server is %s", got)
	}
}
