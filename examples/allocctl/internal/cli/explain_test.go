package cli_test

import (
	"math"
	"slices"
	"testing"

	"github.com/allocrouter/allocrouter/internal/render"
	"github.com/allocrouter/allocrouter/policy"
)

func regionalPolicy(name string, priority int32, weight int64) policy.Policy {
	labels := map[string]string{"region": name[:2]}
	return policy.Policy{Name: name, Labels: labels, Priority: priority, Weight: weight, TargetNamespace: "games"}
}

func regional(name string, priority int32, weight int64) []byte {
	return render.Policy(regionalPolicy(name, priority, weight))
}

func TestExplain(t *testing.T) {
	enter(t)
	write(t, "p.yaml", regional("us", 2, 100), regional("eu-a", 1, 75), regional("eu-b", 1, 25), regional("eu-old", 1, 0))
	const want = `RANK  CLUSTER  SHARE  POLICY        PREFERRED  PRIORITY  WEIGHT  ENDPOINTS
1     eu-a     75%    default/eu-a  -          1         75      local
1     eu-b     25%    default/eu-b  -          1         25      local
2     us       100%   default/us    -          2         100     local
left out: default/eu-old: its weight is 0
`
	ctl(t, "explain --policies p.yaml", 0, want)
	ctl(t, "explain --policies p.yaml --prefer region=us", 0, "1     us       100%   default/us    us")
	ctl(t, "explain --policies p.yaml -n other", 5, `no policy: namespace "other" has none`)
	write(t, "r.json", []byte(`{"multiClusterSetting": {"policySelector": {"matchLabels": {"region": "eu"}}}}`))
	ctl(t, "explain --policies p.yaml -f r.json -o json", 0, `"share": 0.75`, "it lacks the label region=eu")
}

func TestExplainFollowsLatencyAndBackfills(t *testing.T) {
	enter(t)
	write(t, "p.yaml", regional("eu", 1, 100), regional("us", 1, 100), regional("eu-old", 1, 0))
	const latency = "explain --policies p.yaml --latency region=50ms/10s,100ms --pings "
	ctl(t, latency+"eu=80ms,us=20ms", 0, "1     us       100%   default/us  within 50ms", "default/eu: its region is not within")
	ctl(t, latency+"eu=80ms,us=20ms --waited 10s", 0, "2     eu       100%   default/eu  within 100ms")
	ctl(t, latency+"eu=300ms", 8, "no region: ")
	ctl(t, "explain --policies p.yaml --waited 1s", 2, "--waited needs --latency")

	ctl(t, "explain --policies p.yaml --in-cluster eu-old", 5, `cluster "eu-old" is drained`)
	write(t, "r.json", []byte(`{"selectors": [{"gameServerState": "ALLOCATED"}]}`))
	ctl(t, "explain --policies p.yaml --in-cluster eu-old -f r.json", 0, "1     eu-old")
}

func TestExplainWithClustersDown(t *testing.T) {
	enter(t)
	write(t, "p.yaml", regional("eu-a", 1, 50), regional("eu-b", 1, 30), regional("eu-c", 1, 20), regional("us", 2, 100))
	ctl(t, "explain --policies p.yaml --down eu-a", 0, `Share of the traffic with eu-a down:
CLUSTER  ALL UP  THEN
eu-a     50%     0%
eu-b     30%     60%
eu-c     20%     40%
us       0%      0%
`)
	ctl(t, "explain --policies p.yaml --down eu-a,eu-b,eu-c", 0, "us       0%      100%")
	ctl(t, "explain --policies p.yaml --down us --prefer region=us --only", 4, "(unserved)  0%      100%")
	ctl(t, "explain --policies p.yaml --down eu", 2, `--down: no policy names the cluster "eu"`)
}

func TestExplainKeepsToAMaxShare(t *testing.T) {
	enter(t)
	canary := regionalPolicy("eu-new", 1, 100)
	canary.Steering.MaxShare = 0.05
	write(t, "p.yaml", regional("eu", 1, 100), render.Policy(canary))
	ctl(t, "explain --policies p.yaml", 0, "capped: default/eu-new: its max-share is 5%")
	type shift struct{ Before, After float64 }
	got := decode[struct {
		WhatIf struct {
			Traffic  []shift
			Unserved shift
		}
	}](t, ctl(t, "explain --policies p.yaml --down eu -o json", 4, `"estimated": true`)).WhatIf
	shifts := slices.Concat(got.Traffic, []shift{got.Unserved})
	for i, want := range []shift{{0.95, 0}, {0.05, 0.05}, {0, 0.95}} {
		if math.Abs(shifts[i].Before-want.Before) > 0.005 || math.Abs(shifts[i].After-want.After) > 0.005 {
			t.Errorf("row %d is %v, want %v", i, shifts[i], want)
		}
	}
}

func TestExplainComparesPolicies(t *testing.T) {
	enter(t)
	write(t, "p.yaml", regional("eu-a", 1, 75), regional("eu-b", 1, 25), regional("us", 2, 100))
	write(t, "next.yaml", regional("eu-a", 1, 25), regional("eu-b", 1, 25), regional("eu-c", 1, 50))
	ctl(t, "explain --policies p.yaml --compare next.yaml", 0, "Proposed policies:", `changed: default/eu-a: weight 75 to 25
changed: default/eu-c: added
changed: default/us: removed
Share of the traffic:
CLUSTER  CURRENT  PROPOSED
eu-a     75%      25%
eu-b     25%      25%
us       0%       0%
eu-c     0%       50%
`)
	ctl(t, "explain --policies p.yaml --compare next.yaml --down eu-a,eu-b", 0, "us       100%     0%", "eu-c     0%       100%")
	ctl(t, "explain --policies p.yaml --compare next.yaml --prefer region=us --only", 5, "(unserved)  0%       100%")
	ctl(t, "explain --policies p.yaml --compare p.yaml", 0, "changed: nothing")
	ctl(t, "explain --policies p.yaml --compare none.yaml", 2, "--compare: ", "none.yaml")
}
