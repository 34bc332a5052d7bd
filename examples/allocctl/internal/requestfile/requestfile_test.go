package requestfile_test

import (
	"encoding/binary"
	"os"
	"strings"
	"testing"
	"unicode/utf16"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/examples/allocctl/internal/requestfile"
)

const header = "apiVersion: allocation.agones.dev/v1\nkind: GameServerAllocation\n"

func sample(t *testing.T, name string) string {
	t.Helper()
	data, err := os.ReadFile("testdata/" + name)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func TestForms(t *testing.T) {
	manifest, rest := sample(t, "allocation.yaml"), sample(t, "request.json")
	wide, _ := binary.Append(nil, binary.LittleEndian, utf16.Encode([]rune("\uFEFF"+strings.ReplaceAll(manifest, "\n", "\r\n"))))
	for name, test := range map[string]struct{ text, want string }{
		"manifest":          {manifest, rest},
		"REST":              {rest, rest},
		"from PowerShell":   {string(wide), rest},
		"among other kinds": {"---\napiVersion: agones.dev/v1\nkind: Fleet\nspec: {replicas: 2}\n---\n" + manifest + "---\n", rest},
		"REST as YAML":      {"namespace: 010", `{"namespace": "010"}`},
		"any server":        {header + "spec: {}", `{}`},
		"required selectors": {
			header + "spec: {required: {matchLabels: {a: b}}}", `{"requiredGameServerSelector": {"matchLabels": {"a": "b"}}}`,
		},
		"manifest as JSON": {
			`{"apiVersion": "allocation.agones.dev/v1", "kind": "GameServerAllocation", "metadata": {"creationTimestamp": null},
			"spec": {"scheduling": "Distributed"}, "status": {"state": ""}}`, `{"scheduling": "Distributed"}`,
		},
		"zero values written out": {
			header + "metadata: {generation: 0, creationTimestamp: null}\nspec: {scheduling: '', selectors: [{gameServerState: ''}]}",
			`{"gameServerSelectors": [{}]}`,
		},
		"free text": {
			header + "spec: {metadata: {annotations: {t: Finale\u00a0! \uFFFD}}, lists: {l: {addValues: [a\u00a0b]}}}",
			`{"metadata": {"annotations": {"t": "Finale\u00a0! \uFFFD"}}, "lists": {"l": {"addValues": ["a\u00a0b"]}}}`,
		},
		"free text in JSON":         {"{\"metadata\": {\"annotations\": {\"t\": \"\u00a0\"}}}", `{"metadata": {"annotations": {"t": "\u00a0"}}}`},
		"free text in another kind": {"kind: ConfigMap\ndata: {a: b\u00a0c, d: caf\xe9}\n---\n" + manifest, rest},
		"anchors": {
			header + "spec: {selectors: [{matchLabels: &a {v: 1.0}}, {matchLabels: {<<: *a, w: no}}]}",
			`{"gameServerSelectors": [{"matchLabels": {"v": "1.0"}}, {"matchLabels": {"v": "1.0", "w": "no"}}]}`,
		},
	} {
		want := new(allocationpb.AllocationRequest)
		if err := protojson.Unmarshal([]byte(test.want), want); err != nil {
			t.Fatal(err)
		}
		if got, err := requestfile.Read(strings.NewReader(test.text)); err != nil || !proto.Equal(got, want) {
			t.Errorf("%s: got %v and %v, want %v", name, got, err, want)
		}
	}
}

func TestRefusals(t *testing.T) {
	for _, test := range []struct{ text, want string }{
		{"", "holds no request"},
		{"# nothing\n---\n", "holds no request"},
		{"kind: Fleet", "holds no request"},
		{header, "spec: is required"},
		{header + "spec: {}\n---\n" + header + "spec: {}", "holds 2 requests"},
		{header + "spec: {}\nselectors: []", `outside spec: unknown field "selectors"`},
		{header + "spec: {}\nmetadata: {namepsace: games}", `unknown field "namepsace"`},
		{header + "spec: {namespace: games}", "belongs in metadata"},
		{header + "spec: {selectors: [{matchLabel: {a: b}}]}", `spec.selectors[0].matchLabel: unknown field; did you mean "matchLabels"?`},
		{header + "spec: {multiClusterSetting: {policySelector: {matchExpressions: [{}]}}}", "matchExpressions: unknown field"},
		{header + "spec: {}\nspec: {}", `"spec" already defined`},
		{header + "spec: &a {selectors: [*a]}", "contains itself"},
		{"kind: GameServerAlocation\nspec: {}", `kind: must be "GameServerAllocation"`},
		{"kind: GameServerAllocation\nspec: {}", "apiVersion: must be"},
		{"{\n\"namespace\": \"a\",\n}", "line 3: not valid JSON"},
		{"```yaml\n" + header, "line 1: not valid YAML: a Markdown fence"},
		{header + "spec:\n\tselectors: []", "line 4: not valid YAML: indented with a tab"},
		{"namespace: \xe9", "not UTF-8"},
		{"// ours\n{\"namespace\":\"a\"}", "line 1: a comment starts with #"},
		{"namespace: games\u00a0", "line 1: has a no-break space"},
		{"metadata:\n  annotations:\n    \u00a0\u00a0title: a", "line 3: has a no-break space"},
		{"selectors:\n- matchLabels: {a:\u00a0b}", "line 2: has a no-break space"},
		{strings.Repeat(" ", 1<<20) + "{}", "larger than 1 MiB"},
	} {
		if got, err := requestfile.Read(strings.NewReader(test.text)); err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("%.200q: got %v and %v, want %q", test.text, got, err, test.want)
		}
	}
}
