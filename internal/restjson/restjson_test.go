package restjson_test

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/internal/restjson"
	"github.com/allocrouter/allocrouter/internal/wire"
)

const everyField = `{"namespace":"mm","multiClusterSetting":{"enabled":true,"policySelector":{"matchLabels":{"a":"b"}}},
"requiredGameServerSelector":{},"preferredGameServerSelectors":[{}],"scheduling":"Distributed","metaPatch":{},
"metadata":{"labels":{"snake_case":"Kept"},"annotations":{"selectors":""}},
"gameServerSelectors":[{"gameServerState":1,"counters":{"rooms":{"minCount":"1","maxCount":1e2}},
"lists":{"players":{"containsValue":"p"}},
"matchExpressions":[{"key":"k","operator":"NotIn","values":["v"]}]}],"priorities":[{"type":"List","key":"k","order":"Descending"}],
"counters":{"rooms":{"action":"Increment","amount":1,"capacity":"0"}},"lists":{"players":{"addValues":["p"],"capacity":null}}}`

// understood maps a request to its meaning in plain protobuf JSON.
var understood = map[string]string{
	everyField: everyField,
	"":         `{}`,
	"\t\n":     `{}`,
	"\ufeff{}": `{}`,
	`{"selectors":[{"match_labels":{"a_b":"c"}}]}`:                `{"gameServerSelectors":[{"matchLabels":{"a_b":"c"}}]}`,
	`{"game_server_selectors":[{"GameServerState":"Allocated"}]}`: `{"gameServerSelectors":[{"gameServerState":"ALLOCATED"}]}`,
	`{"scheduling":"distributed"}`:                                `{"scheduling":"Distributed"}`,
	`{"required":{"players":null},"preferred":[{}]}`:              `{"requiredGameServerSelector":{},"preferredGameServerSelectors":[{}]}`,

	`{"required":{"matchExpressions":[{"operator":"not_in"}]}}`: `{"requiredGameServerSelector":{"matchExpressions":[{"operator":"NotIn"}]}}`,

	`{"gameServerSelectors":null,"selectors":[{}],"namespace":null}`: `{"gameServerSelectors":[{}]}`,

	// Zero values that a serializer wrote out.
	`{"scheduling" : "","selectors":[{"gameServerState":""}]}`:             `{"gameServerSelectors":[{}]}`,
	`{"priorities":[{"type":"","key":"k","order":""}]}`:                    `{"priorities":[{"key":"k"}]}`,
	`{"multiClusterSetting":{"policySelector":{"matchExpressions":[]}}}`:   `{"multiClusterSetting":{"policySelector":{}}}`,
	`{"multiClusterSetting":{"policySelector":{"matchExpressions":null}}}`: `{"multiClusterSetting":{"policySelector":{}}}`,

	"{\"metadata\":{\"annotations\":{\"t\":\"a\u00a0!\"}}}": `{"metadata":{"annotations":{"t":"a\u00a0!"}}}`,
}

var refused = map[string]string{
	`{`:                                    "not JSON",
	`{} {}`:                                "not JSON",
	"{\"namespace\":\"\xff\"}":             "not UTF-8",
	`null`:                                 "the request: must be an object",
	`[]`:                                   "the request: must be an object",
	`{"spec":{}}`:                          "spec: unknown field; expected one of namespace",
	`{"selectors":[{},{"matchLabel":{}}]}`: `selectors[1].matchLabel: unknown field; did you mean "matchLabels"?`,
	`{"selectors":[{"selectors":[]}]}`:     "selectors[0].selectors: unknown field",
	`{"selectors":{}}`:                     "selectors: must be a list",
	`{"selectors":[null]}`:                 "selectors[0]: must be an object",
	`{"selectors":[{}],"gameServerSelectors":[]}`:    "gameServerSelectors is given twice",
	`{"required":{"matchLabels":{"a":"1","a":"2"}}}`: "required.matchLabels.a: is given twice",
	`{"required":{"matchLabels":{"a":null}}}`:        "required.matchLabels.a: must be a string",
	`{"required":{"matchLabels":{"a":1}}}`:           "required.matchLabels.a: must be a string",
	`{"required":{"gameServerState":"Reserved"}}`:    `required.gameServerState: unknown value "Reserved"`,
	`{"required":{"gameServerState":2}}`:             `required.gameServerState: unknown value "2"`,
	`{"required":{"players":{"minAvailable":-1}}}`:   "required.players.minAvailable: must be a whole number, 0 or more",
	`{"required":{"players":{"minAvailabel":1}}}`:    `did you mean "minAvailable"?`,
	`{"required":{"players":{},"players":{}}}`:       "players is given twice",
	`{"players":{}}`:     "players: unknown field",
	`{"scheduling":" "}`: "scheduling: unknown value",
	`{"required":{"counters":{"c":{"minCount":1.5}}}}`:  "required.counters.c.minCount: must be a whole number",
	`{"counters":{"c":{"amount":9223372036854775808}}}`: "counters.c.amount: must be a whole number",
	`{"multiClusterSetting":{"enabled":"yes"}}`:         "multiClusterSetting.enabled: must be true or false",
}

func TestPlainMeaningsAreUnderstood(t *testing.T) {
	for text, meaning := range understood {
		want := new(allocationpb.AllocationRequest)
		if err := protojson.Unmarshal([]byte(meaning), want); err != nil {
			t.Fatal(err)
		}
		if got, err := restjson.Request([]byte(text)); err != nil || !proto.Equal(got, want) {
			t.Errorf("%s\ngot %v, %v\nwant %v", text, got, err, want)
		}
	}
}

func TestTheRestIsRefusedByName(t *testing.T) {
	for text, want := range refused {
		if got, err := restjson.Request([]byte(text)); got != nil || err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s\ngot %v, %v\nwant %s", text, got, err, want)
		}
	}
}

func TestPlayersBecomeTheBytesOfAnOlderClient(t *testing.T) {
	for filter, want := range map[string]string{
		`{"minAvailable":"0","maxAvailable":"16"}`: "\x1a\x02\x10\x10",
		`{"max_available":300,"min_available":2}`:  "\x1a\x05\x08\x02\x10\xac\x02",
		`{"minAvailable":null}`:                    "\x1a\x00",
	} {
		req, err := restjson.Request([]byte(`{"gameServerSelectors":[{"players":` + filter + `}]}`))
		if err != nil {
			t.Fatal(err)
		}
		if got, err := proto.Marshal(req.GetGameServerSelectors()[0]); err != nil || string(got) != want {
			t.Errorf("%s: got %q, %v; want %q", filter, got, err, want)
		}
	}
}

// isDeliberate reports whether err may refuse what protojson takes.
func isDeliberate(err error) bool {
	pastLimit := errors.Is(err, wire.ErrTooManySelectors) || errors.Is(err, wire.ErrTooManyEntries)
	return pastLimit || strings.Contains(err.Error(), "unknown value") || strings.Contains(err.Error(), "not JSON")
}

// FuzzRequest holds the reader to protojson wherever both accept the input, and to its own output.
func FuzzRequest(f *testing.F) {
	for _, seeds := range []map[string]string{understood, refused} {
		for text := range seeds {
			f.Add([]byte(text))
		}
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		strict := new(allocationpb.AllocationRequest)
		valid := protojson.Unmarshal(data, strict) == nil
		got, err := restjson.Request(data)
		if err != nil {
			if len(err.Error()) > 2000 || valid && !isDeliberate(err) {
				t.Fatalf("refused with %v", err)
			}
			return
		}
		if valid && !proto.Equal(got, strict) {
			t.Fatalf("got %v, and protojson %v", got, strict)
		}
		for _, selector := range slices.Concat(got.GetGameServerSelectors(), got.GetPreferredGameServerSelectors()) {
			selector.ProtoReflect().SetUnknown(nil) // protojson cannot write the player filter
		}
		if required := got.GetRequiredGameServerSelector(); required != nil {
			required.ProtoReflect().SetUnknown(nil)
		}
		written, err := protojson.Marshal(got)
		if err != nil {
			t.Fatal(err)
		}
		if again, err := restjson.Request(written); err != nil || !proto.Equal(got, again) {
			t.Fatalf("%s reads back as %v, %v", written, again, err)
		}
	})
}
