package cli_test

import (
	"testing"

	"github.com/allocrouter/allocrouter/internal/render"
	"github.com/allocrouter/allocrouter/policy"
)

func TestExplain(t *testing.T) {
	enter(t)
	manifest := func(name string, priority int32, weight int64) []byte {
		return render.Policy(policy.Policy{Name: name, Labels: map[string]string{"region": name[:2]}, Priority: priority, Weight: weight, TargetNamespace: "games"})
	}
	write(t, "p.yaml", manifest("us", 2, 100), manifest("eu-a", 1, 75), manifest("eu-b", 1, 25), manifest("eu-old", 1, 0))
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
