package conformance_test

import (
	"slices"
	"testing"
)

// fleet has one server to be found by each kind of selector.
var fleet = []gameServer{
	{Labels: labels{"is": "bare"}},
	{
		Labels:   labels{"is": "empty", "mode": "duel", "beta": ""},
		Counters: counters{"rooms": {Count: 0, Capacity: 10}},
		Lists:    lists{"players": {Capacity: 4}},
	},
	{
		Labels:   labels{"is": "half", "mode": "team"},
		Counters: counters{"rooms": {Count: 5, Capacity: 10}},
		Lists:    lists{"players": {Values: []string{"ann", "bo", "cy"}, Capacity: 4}},
	},
	{
		Labels:   labels{"is": "big", "mode": "team"},
		Counters: counters{"rooms": {Count: 95, Capacity: 100}},
		Lists:    lists{"players": {Values: []string{"di"}, Capacity: 100}},
	},
	{Labels: labels{"is": "busy", "mode": "duel"}, Allocated: true},
}

// picks maps a case to a request and the server that it gets, if any.
type picks map[string]struct{ request, want string }

func (p picks) run(t *testing.T) {
	t.Parallel()
	for name, pick := range p {
		t.Run(name, func(t *testing.T) {
			onEach(t, func(s *scene) {
				s.add(fleet...)
				if pick.want == "" {
					s.wantNoServer(s.request(pick.request))
				} else if got := s.allocate(pick.request).GetMetadata().GetLabels()["is"]; got != pick.want {
					s.Errorf("got the server %q, want %q", got, pick.want)
				}
			})
		})
	}
}

func selecting(selectors string) string { return `"gameServerSelectors": [` + selectors + `]` }

func TestLabelsAndStates(t *testing.T) {
	picks{
		"every label must match":     {selecting(`{"matchLabels": {"mode": "team", "is": "empty"}}`), ""},
		"empty value is not absence": {selecting(`{"matchLabels": {"beta": ""}}`), "empty"},
		"first selector that can":    {selecting(`{"matchLabels": {"is": "none"}}, {"matchLabels": {"is": "big"}}, {}`), "big"},
		"Ready by default":           {selecting(`{"matchLabels": {"is": "busy"}}`), ""},
		"Allocated":                  {selecting(`{"gameServerState": "ALLOCATED"}`), "busy"},
		"order outranks state":       {selecting(`{"matchLabels": {"is": "half"}}, {"gameServerState": "ALLOCATED"}`), "half"},
		"unknown state means Ready":  {selecting(`{"matchLabels": {"mode": "duel"}, "gameServerState": 7}`), "empty"},
		"another namespace":          {`"namespace": "conformance-absent", ` + selecting(`{}`), ""},
		"distributed":                {`"scheduling": "Distributed", ` + selecting(`{"matchLabels": {"is": "half"}}`), "half"},
	}.run(t)
}

func TestMatchExpressions(t *testing.T) {
	where := func(expressions string) string { return selecting(`{"matchExpressions": [` + expressions + `]}`) }
	picks{
		"In":                     {where(`{"key": "is", "operator": "In", "values": ["none", "big"]}`), "big"},
		"NotIn takes an absence": {where(`{"key": "mode", "operator": "NotIn", "values": ["duel", "team"]}`), "bare"},
		"Exists":                 {where(`{"key": "beta", "operator": "Exists"}`), "empty"},
		"DoesNotExist":           {where(`{"key": "mode", "operator": "DoesNotExist"}`), "bare"},
		"all must hold":          {where(`{"key": "beta", "operator": "Exists"}, {"key": "mode", "values": ["team"]}`), ""},
	}.run(t)
}

func TestCounterAndListSelectors(t *testing.T) {
	picks{
		"count between":      {selecting(`{"counters": {"rooms": {"minCount": 5, "maxCount": 5}}}`), "half"},
		"0 is no maximum":    {selecting(`{"counters": {"rooms": {"minCount": 6}}}`), "big"},
		"counter has room":   {selecting(`{"counters": {"rooms": {"minAvailable": 6}}}`), "empty"},
		"too much room":      {selecting(`{"counters": {"rooms": {"maxAvailable": 4}}}`), ""},
		"absent counter":     {selecting(`{"counters": {"tables": {}}}`), ""},
		"list has the value": {selecting(`{"lists": {"players": {"containsValue": "di"}}}`), "big"},
		"list room between":  {selecting(`{"lists": {"players": {"minAvailable": 2, "maxAvailable": 4}}}`), "empty"},
		"absent list":        {selecting(`{"lists": {"guests": {}}}`), ""},
	}.run(t)
}

func TestPriorities(t *testing.T) {
	by := func(priorities string) string { return selecting(`{}`) + `, "priorities": [` + priorities + `]` }
	picks{
		"least room":        {by(`{"type": "List", "key": "players"}`), "half"},
		"most room":         {by(`{"type": "Counter", "key": "rooms", "order": "Descending"}`), "empty"},
		"next breaks a tie": {by(`{"key": "rooms"}, {"type": "List", "key": "players", "order": "Descending"}`), "big"},
		"distributed":       {by(`{"type": "List", "key": "players", "order": "Descending"}`) + `, "scheduling": "Distributed"`, "big"},
	}.run(t)
}

func TestDeprecatedSelectors(t *testing.T) {
	old := func(preferred, required string) string {
		return `"preferredGameServerSelectors": [{"matchLabels": {"is": "none"}}, {"matchLabels": {"is": "` + preferred + `"}}],
			"requiredGameServerSelector": {"matchLabels": {"is": "` + required + `"}}`
	}
	picks{
		"preferred first":   {old("big", "half"), "big"},
		"then required":     {old("none", "half"), "half"},
		"new form wins":     {old("big", "half") + ", " + selecting(`{"matchLabels": {"is": "empty"}}`), "empty"},
		"even if it misses": {old("big", "half") + ", " + selecting(`{"matchLabels": {"is": "none"}}`), ""},
	}.run(t)
}

func TestNoRequiredSelectorMeansAnyReadyServer(t *testing.T) {
	onEachAlone(t, func(s *scene) {
		s.add(gameServer{}, gameServer{})
		s.allocate(``)
		s.allocate(`"preferredGameServerSelectors": [{"matchLabels": {"is": "none"}}]`)
		s.wantNoServer(s.request(``))
		if servers := s.servers(); slices.ContainsFunc(servers, func(gs gameServer) bool { return !gs.Allocated }) {
			s.Errorf("the servers are %+v, want both allocated", servers)
		}
	})
}
