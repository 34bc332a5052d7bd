package cli_test

import (
	"context"
	"regexp"
	"testing"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/allocatortest"
	"github.com/allocrouter/allocrouter/allocator/server"
)

func TestFleets(t *testing.T) {
	eu := allocatortest.New(t, "eu", allocatortest.WithServers(3), allocatortest.WithDirect())
	us := allocatortest.New(t, "us", allocatortest.WithServers(3))
	enter(t, eu, us)
	write(t, "room.json", []byte(`{"counters": {"rooms": {"action": "Increment", "amount": 4}}}`))
	ctl(t, "allocate --policies p.yaml -f room.json", 0)

	out := ctl(t, "fleets --policies p.yaml", 0, "us: cannot tell: it does not run allocator-server --local-in-process")
	if !regexp.MustCompile(`eu +default +arena +2 +1 +rooms=26 +players=30\n`).MatchString(out) {
		t.Errorf("the fleet is not in:\n%s", out)
	}
	atEU := " --secrets-dir eu --endpoint " + eu.Endpoints()[0]
	ctl(t, "fleets -n default -o json"+atEU, 0, `"ready": 2`, `"rooms": 26`)
	ctl(t, "fleets -n empty"+atEU, 0, "no fleets")
	ctl(t, "fleets --policies p.yaml -n typo", 2, "no policy")

	us.SetDown(true)
	ctl(t, "fleets --policies p.yaml", 4, "arena", "us: could not be asked", "stage: connect")
}

// anyToken takes every token for that of the client https://issuer.example#ops.
type anyToken struct{}

func (anyToken) Verify(context.Context, string) (issuer, subject string, err error) {
	return "https://issuer.example", "ops", nil
}

// oneFleet is an in-process allocator's service, with a Fleet of two servers.
type oneFleet struct {
	allocationpb.ClusterServiceServer
}

func (oneFleet) Watch(ctx context.Context, _ *allocationpb.WatchRequest, send func(*allocationpb.CapacityUpdate) error) error {
	err := send(&allocationpb.CapacityUpdate{Complete: true, Fleets: []*allocationpb.FleetCapacity{{Name: "arena", Ready: 2}}})
	<-ctx.Done()
	return err
}

func TestFleetsPresentsItsToken(t *testing.T) {
	enter(t, allocatortest.New(t, "eu"))
	write(t, "token", []byte("a-token\n"))
	address := serveWith(t, nil,
		server.WithTokens(anyToken{}), server.WithGrant("default", "https://issuer.example#ops"), server.WithClusterService(oneFleet{}))
	at := " --cacert client/ca.crt --endpoint " + address
	ctl(t, "fleets -o json --token-file token"+at, 0, `"ready": 2`)
	ctl(t, "fleets"+at, 4, "Unauthenticated")
}
