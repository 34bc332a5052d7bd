package cli_test

import (
	"regexp"
	"testing"

	"github.com/allocrouter/allocrouter/allocator/allocatortest"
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
