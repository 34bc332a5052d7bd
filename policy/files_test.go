package policy_test

import (
	"context"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"unicode/utf16"

	"go.uber.org/goleak"

	"github.com/allocrouter/allocrouter/internal/pki"
	"github.com/allocrouter/allocrouter/policy"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const euYAML = `apiVersion: multicluster.agones.dev/v1
kind: GameServerAllocationPolicy
metadata:
  name: eu
  namespace: mm
spec:
  priority: 1
  weight: 100
  connectionInfo:
    namespace: games
    allocationEndpoints:
    - eu.example.com
    secretName: client
`

const euJSON = `{
	"apiVersion": "multicluster.agones.dev\/v1",
	"kind": "GameServerAllocationPolicy",
	"metadata": {"name": "eu", "namespace": "mm", "annotations": {"note": "\ud83c\udfae"}},
	"spec": {"priority": 1, "weight": 100, "connectionInfo": {
		"namespace": "games", "allocationEndpoints": ["eu.example.com"], "secretName": "client", "serverCa": null}}
}`

var eu = policy.Policy{
	Name: "eu", Namespace: "mm", Priority: 1, Weight: 100,
	Endpoints: []string{"eu.example.com"}, TargetNamespace: "games", SecretName: "client",
}

func edit(text string, oldNew ...string) string { return strings.NewReplacer(oldNew...).Replace(text) }

func before(text, mark string) string {
	start, _, _ := strings.Cut(text, mark)
	return start
}

func named(name string) string { return edit(euYAML, "name: eu", "name: "+name) }

func documents(texts ...string) string { return strings.Join(texts, "---\n") }

func item(text string) string { return "- " + edit(strings.TrimSpace(text), "\n", "\n  ") + "\n" }

func annotated(annotations string) string {
	return edit(euYAML, "spec:", "  annotations: {"+annotations+"}\nspec:")
}

func labelled(labels string) string { return edit(euYAML, "spec:", "  labels: {"+labels+"}\nspec:") }

func asUTF16(order binary.AppendByteOrder, text string) string {
	var data []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		data = order.AppendUint16(data, unit)
	}
	return string(data)
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func write(t testing.TB, path, text string) string {
	t.Helper()
	must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func first(paths ...string) (update policy.Update, err error) {
	once, cancel := context.WithCancel(context.Background())
	cancel()
	err = policy.Files(paths...).Watch(once, func(u policy.Update) { update = u })
	return update, err
}

func read(t *testing.T, text string) (policy.Update, error) {
	return first(write(t, filepath.Join(t.TempDir(), "p.yaml"), text))
}

func wantError(t *testing.T, err error, part string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), part) {
		t.Errorf("got %v\nwant an error with %s", err, part)
	}
}

func TestFormsOfOnePolicy(t *testing.T) {
	const other = `{"apiVersion": "allocation.agones.dev/v1", "kind": "GameServerAllocation", "spec": {}}`
	header := before(euYAML, "metadata")
	exported := edit(euYAML, "spec:", "  uid: 1f\n  creationTimestamp: null\n  managedFields: [{manager: kubectl}]\nstatus: {}\nspec:")
	for name, text := range map[string]string{
		"YAML":                    euYAML,
		"JSON":                    euJSON,
		"mark and CRLF":           "\uFEFF" + edit(euYAML, "\n", "\r\n"),
		"PowerShell":              asUTF16(binary.LittleEndian, "\uFEFF"+edit(euYAML, "\n", "\r\n")),
		"UTF-16, big-endian":      asUTF16(binary.BigEndian, "\uFEFF"+euJSON),
		"Latin-1 comment":         "# M\xfcnchen\n" + euYAML,
		"Latin-1 after a mark":    "\uFEFF# M\xfcnchen\n" + euYAML,
		"UTF-16 and a stray byte": asUTF16(binary.LittleEndian, "\uFEFF"+euYAML) + "\n",
		"free text":               annotated("title: \"Finale\u00a0!\""),
		"other kinds":             documents("", other+"\n", "# nothing\n", "\uFEFF"+euYAML, ""),
		"kubectl get":             "apiVersion: v1\nitems:\n" + item(exported) + "kind: List\nmetadata: {resourceVersion: ''}\n",
		"typed list":              edit(header, "Policy", "PolicyList") + "items:\n" + item(strings.TrimPrefix(euYAML, header)),
		"JSON values":             other + euJSON + "\n" + other,
		"JSON array":              "[" + other + "," + euJSON + "]",
		"quoted number":           edit(euYAML, "100", `"100"`),
		"merge":                   edit(euYAML, "  priority: 1\n", "  <<: [{priority: 1, weight: 5}, {priority: 9}]\n"),
		"alias":                   documents("kind: ConfigMap\ndata: {name: &secret client}\n", edit(euYAML, "client", "*secret")),
	} {
		if got, err := read(t, text); err != nil || !reflect.DeepEqual(got, policy.Update{Policies: []policy.Policy{eu}}) {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}

func TestOptionalFields(t *testing.T) {
	text := annotated("allocrouter/server-name: a.test, allocrouter/chain-only: 'true', allocrouter/no-client-certificate: True, team: x")
	want, local := eu, policy.Policy{Name: "here", Namespace: "mm", Priority: 1, Weight: 100, TargetNamespace: "games"}
	want.Labels, want.ClusterName = map[string]string{"tier": "1"}, "EU West"
	want.TLS = policy.TLS{ServerName: "a.test", ChainOnly: true, NoClientCertificate: true}
	got, err := read(t, documents(
		edit(text, "spec:", "  labels: {tier: 1}\nspec:")+"    clusterName: EU West\n", before(named("here"), "    allocationEndpoints")))
	if err != nil || !reflect.DeepEqual(got, policy.Update{Policies: []policy.Policy{want, local}}) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestServerCA(t *testing.T) {
	pem := string(pki.MustIssue(nil, pki.Spec{Name: "ca"}).CertPEM)
	encoded := base64.StdEncoding.EncodeToString([]byte(pem))
	for name, value := range map[string]string{
		"base64":           encoded,
		"wrapped base64":   encoded[:76] + "\n      " + encoded[76:],
		"base64 of UTF-16": base64.StdEncoding.EncodeToString([]byte(asUTF16(binary.LittleEndian, "\uFEFF"+pem))),
		"plain":            edit("|\n"+pem, "\n", "\n      "),
	} {
		got, err := read(t, euYAML+"    serverCa: "+value+"\n")
		if err != nil || len(got.Policies) != 1 || string(got.Policies[0].ServerCA) != pem {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}

func TestOneBadPolicyIsAProblem(t *testing.T) {
	const plaintextAndTLS = "allocrouter/plaintext: true, allocrouter/chain-only: true"
	for want, text := range map[string]string{
		`8: policy "eu": spec.wieght: unknown field: did you mean "weight"?`:                   edit(euYAML, "weight", "wieght"),
		`6: policy "eu": spec.weight: is required`:                                             edit(euYAML, "  weight: 100\n", ""),
		`7: policy "eu": spec.priority: is required`:                                           edit(euYAML, "priority: 1", "priority:"),
		`7: policy "eu": spec.priority: must be 0 or more`:                                     edit(euYAML, "priority: 1", "priority: -1"),
		`7: policy "eu": spec.priority: does not fit in 32 bits`:                               edit(euYAML, "ty: 1", "ty: 4294967297"),
		`7: policy "eu": spec.priority: must be a whole number`:                                edit(euYAML, "priority: 1", "priority: 010"),
		`8: policy "eu": spec.weight: must be a whole number`:                                  edit(euYAML, "100", "0.5"),
		`8: policy "eu": spec.weight: duplicate key, first on line 7`:                          edit(euYAML, "priority", "weight"),
		`9: policy "eu": spec.connectionInfo.namespace: is required`:                           edit(euYAML, "    namespace: games\n", ""),
		`11: policy "eu": spec.connectionInfo.allocationEndpoints: must be a list`:             edit(euYAML, ":\n    -", ":"),
		`12: policy "eu": spec.connectionInfo.allocationEndpoints[0]: "https://eu`:             edit(euYAML, "- eu", "- https://eu"),
		`13: policy "eu": spec.connectionInfo.secretName: is not UTF-8`:                        edit(euYAML, "client", "cli\xe9nt"),
		`14: policy "eu": spec.connectionInfo.serverCa: not PEM`:                               euYAML + "    serverCa: c2VydmVyQ0E=\n",
		`14: policy "eu": spec.connectionInfo.serverCa: is not PEM, nor base64`:                euYAML + "    serverCa: <paste here>\n",
		`14: policy "eu": spec.connectionInfo.serverCA: unknown field: did you`:                euYAML + "    serverCA: x\n",
		`6: policy "eu": metadata.labels.region: must be ASCII letters`:                        labelled("region: 'eu '"),
		`4: policy "eu\x00": metadata.name: must be ASCII letters`:                             named(`"eu\0"`),
		`13: policy "eu": spec.connectionInfo.secretName: must be ASCII letters`:               edit(euYAML, "client", "'client '"),
		`3: policy: metadata.name: is required`:                                                edit(euYAML, "  name: eu\n", ""),
		`5: policy "eu": metadata.namepsace: unknown field: did you mean "namespace"?`:         edit(euYAML, "namespace: mm", "namepsace: mm"),
		`2: policy "eu": kind: is not known: did you mean "GameServerAllocationPolicy"?`:       edit(euYAML, "Policy", "Polciy"),
		`2: policy "eu": knid: unknown field: did you mean "kind"?`:                            edit(euYAML, "kind", "knid"),
		`1: policy "eu": apiVersion: is not known: did you mean "multicluster.agones.dev/v1"?`: edit(euYAML, "multicluster.", ""),
		`6: policy "eu": metadata.annotations.allocrouter/plaintext: must be "true" or`:        annotated("allocrouter/plaintext: yes"),
		`6: policy "eu": metadata.annotations.allocrouter/retries: unknown annotation`:         annotated("allocrouter/retries: 3"),
		`6: policy "eu": metadata.annotations.allocrouter.io/chain-only: unknown annotation`:   annotated("allocrouter.io/chain-only: true"),
		`6: policy "eu": metadata.annotations: allocrouter/plaintext cannot be combined`:       annotated(plaintextAndTLS),
		`5: policy "eu": spec.wait: unknown field`:                                             edit(euJSON, "weight", "wait") + "\n",
	} {
		dir := t.TempDir()
		write(t, filepath.Join(dir, "p.yaml"), text)
		write(t, filepath.Join(dir, "q.yaml"), named("us"))
		got, err := first(dir)
		if err != nil || summary(got) != "us=100" || len(got.Problems) != 1 || got.Stale != nil {
			t.Errorf("%s: got %+v, %v", want, got, err)
		}
		wantError(t, errors.Join(got.Problems...), "p.yaml:"+want)
	}
}

func TestSecondPolicyOfOneNameIsLeftOut(t *testing.T) {
	got, err := read(t, documents(named("us"), euYAML, edit(euYAML, "100", "5"), edit(euYAML, "  namespace: mm\n", "", "100", "7")))
	if err != nil || summary(got) != "us=100 eu=100 eu=7" || got.Policies[2].Namespace != "" {
		t.Errorf("got %+v, %v", got, err)
	}
	wantError(t, errors.Join(got.Problems...), `p.yaml:32: policy "eu": metadata.name: is already taken`)
}

func TestUnreadableFileIsAnErrorAtTheStart(t *testing.T) {
	var bomb strings.Builder
	bomb.WriteString("kind: ConfigMap\na0: &a0 []\n")
	for i := range 60 {
		fmt.Fprintf(&bomb, "a%d: &a%[1]d [*a%d, *a%[2]d, *a%[2]d]\n", i+1, i)
	}
	for want, text := range map[string]string{
		"p.yaml:1: not valid YAML: a Markdown fence":     "```yaml\n" + euYAML + "```\n",
		"p.yaml:1: not valid YAML: has a no-break space": edit(euYAML, "apiVersion: ", "apiVersion:\u00a0"),
		"p.yaml:2: not valid JSON":                       edit(euJSON, "{\n\t\"", "{\n// ours\n\""),
		"p.yaml:1: not valid YAML: a comment starts":     "// ours\n" + euJSON,
		"p.yaml:7: not valid YAML: indented with a tab":  edit(euYAML, "  priority", "\tpriority"),
		"did not find expected":                          annotated("title: Finale\u00a0!, note: ["),
		"p.yaml:5: not valid JSON":                       before(euJSON, "weight"),
		`p.yaml:14: duplicate key`:                       euYAML + euYAML,
		"p.yaml:1: not a Kubernetes manifest":            "502 Bad Gateway\n",
		"or one cut short":                               "apiVersion: v1\nitems:\n" + item(euYAML),
		"aliases expand to more than 64 MiB":             bomb.String(),
		"p.yaml:1: aliases expand":                       "&self {kind: List, items: [*self]}",
		"max depth":                                      strings.Repeat("[", 100_000),
	} {
		_, err := read(t, text)
		wantError(t, err, want)
	}
	path := filepath.Join(t.TempDir(), "p.yaml")
	if _, err := first(path); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("a missing file: %v", err)
	}
	must(t, os.Truncate(write(t, path, euYAML), 64<<20+1))
	_, err := first(path)
	wantError(t, err, "p.yaml: is larger than 64 MiB")
	_, err = first(os.DevNull)
	wantError(t, err, "is not a regular file")
	_, err = first()
	wantError(t, err, "no file or folder")
}

func TestFolder(t *testing.T) {
	dir := t.TempDir()
	for _, name := range []string{".a.yaml", "a.yaml~", "a.yaml.bak", "#a.yaml#", "README.md", "kustomization.yaml"} {
		write(t, filepath.Join(dir, name), "{")
	}
	got, err := first(dir)
	must(t, err)
	wantError(t, errors.Join(got.Problems...), "holds no GameServerAllocationPolicy")

	write(t, filepath.Join(dir, "a.YML"), named("a"))
	write(t, filepath.Join(dir, "b.json"), euJSON)
	last := write(t, filepath.Join(dir, "c.yaml"), named("c"))
	if got, err := first(last, dir); err != nil || summary(got) != "c=100 a=100 eu=100" || got.Problems != nil {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestStaticKeepsItsOwnCopy(t *testing.T) {
	policies := []policy.Policy{eu}
	source := policy.Static(policies...)
	policies[0].Name = "changed"
	var got policy.Update
	must(t, source.Watch(t.Context(), func(u policy.Update) { got = u }))
	if summary(got) != "eu=100" {
		t.Errorf("got %+v", got)
	}
}

func TestClusterDefaultsToTheName(t *testing.T) {
	if own, merged := eu.Cluster(), (policy.Policy{Name: "eu", ClusterName: "europe"}).Cluster(); own != "eu" || merged != "europe" {
		t.Errorf("got %q and %q", own, merged)
	}
}

func TestValidateNamesTheField(t *testing.T) {
	must(t, eu.Validate())
	wantError(t, policy.Policy{}.Validate(), "metadata.name: is required")
	wantError(t, policy.Policy{Name: "eu", Weight: -1}.Validate(), "spec.weight: must be 0 or more")
}

func summary(u policy.Update) string {
	var parts []string
	for _, p := range u.Policies {
		parts = append(parts, fmt.Sprintf("%s=%d", p.Name, p.Weight))
	}
	return strings.Join(parts, " ")
}

func FuzzFiles(f *testing.F) {
	for _, seed := range []string{
		euYAML, euJSON + euJSON, "kind: List\nitems:\n" + item(euYAML), annotated("allocrouter/chain-only: true"),
		asUTF16(binary.LittleEndian, euYAML), documents("&a {kind: x}\n", euYAML+"<<: *a\n"),
	} {
		f.Add(seed)
	}
	path := filepath.Join(f.TempDir(), "p.yaml")
	f.Fuzz(func(t *testing.T, text string) {
		got, err := first(write(t, path, text))
		if err == nil && len(got.Policies)+len(got.Problems) == 0 {
			t.Error("no policy, and no word why")
		}
		for _, p := range got.Policies {
			must(t, p.Validate())
		}
		for _, problem := range append(got.Problems, err) {
			if problem != nil && !strings.HasPrefix(problem.Error(), path+":") {
				t.Errorf("does not name the file: %v", problem)
			}
		}
	})
}

func TestServerCAWithAnUnparsableMember(t *testing.T) {
	p := eu
	p.ServerCA = pki.Unparsable()
	wantError(t, p.Validate(), "serverCa: certificate 1 is damaged")
	p.ServerCA = append(p.ServerCA, pki.MustIssue(nil, pki.Spec{Name: "ca"}).CertPEM...)
	must(t, p.Validate())
}

func TestGRPCTargetIsAnEndpoint(t *testing.T) {
	got, err := read(t, edit(euYAML, "eu.example.com", "dns:///eu.example.com:8443"))
	if err != nil || summary(got) != "eu=100" || got.Problems != nil {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestUTF16WithNoMarkSaysHowToSaveIt(t *testing.T) {
	_, err := read(t, asUTF16(binary.LittleEndian, euYAML))
	if err == nil || !strings.Contains(err.Error(), "save it as UTF-8") {
		t.Errorf("got %v", err)
	}
}
