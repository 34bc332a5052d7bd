package deploy_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"
)

func mustRender(t *testing.T, values string) string {
	t.Helper()
	rendered, err := renderChart(t, values)
	must(t, err)
	return rendered
}

func TestValuesThatAreTaken(t *testing.T) {
	t.Parallel()
	const own = "oidc: {audiences: [a], issuers: [{url: 'https://kubernetes.default.svc'}]}\n"
	const acme = "tls: {certManager: {enabled: true, issuerRef: {name: acme}, serviceNames: false, dnsNames: [eu.example.com]}}"
	for i, test := range []struct{ values, has, lacks string }{
		{values: "image: {tag: 7730215}", has: `allocrouter:7730215"`},
		{values: "image: {pullSecrets: [{name: a}, b]}", has: "- name: \"a\"\n        - name: \"b\""},
		{values: "server: {resources: {limits: {memory: 1.5Gi}}}", has: "value: 1228MiB"},
		{values: "server: {resources: {limits: {memory: 1G}}}", has: "value: 762MiB"},
		{values: "server: {resources: {limits: {memory: 1e9}}}", has: "value: 762MiB"},
		{values: "server: {resources: {limits: {memory: 1073741824}}}", has: "value: 819MiB"},
		{values: "server: {resources: {limits: {memory: 524288Ki, hugepages-2Mi: 2Mi}}}", has: "value: 409MiB"},
		{values: "server: {resources: {limits: null}}", lacks: "GOMEMLIMIT"},
		{values: "server: {resources: null}", lacks: "GOMEMLIMIT"},
		{values: "server: {replicas: 0}", has: "replicas: 0"},
		{values: "server: {extraArgs: [--max-calls, '8192']}", has: `- "8192"`},
		{values: "valkey: {resources: {limits: {memory: 2G}}}", has: "1430mb"},
		{values: "fullnameOverride: router", has: "@router-valkey.default.svc"},

		{values: "{podSecurityContext: {runAsUser: null, runAsGroup: null}, local: {mode: inProcess}}", has: "runAsNonRoot", lacks: "65532"},
		{values: "{podSecurityContext: null, securityContext: null}", lacks: "runAs"},
		{values: acme, has: `dnsNames: ["eu.example.com"]`},

		{values: "store: {secret: mine}", lacks: "valkey"},
		{values: "server: {extraEnv: [{name: STORE, value: 'redis://mine'}]}", lacks: "valkey"},
		{values: "server: {extraArgs: ['--store=redis://mine']}", lacks: "valkey"},
		{values: "{valkey: {enabled: false}, server: {replicas: 1}}", lacks: "valkey"},
		{values: "{valkey: {enabled: false}, local: {mode: inProcess}, policies: {source: none}}", lacks: "valkey"},

		{values: "", lacks: "reaper"},
		{values: "local: {mode: inProcess, namespaces: [a, b]}", has: "- --namespace=b", lacks: "- --namespace=default"},
		{values: "{local: {mode: allocator}, server: {defaultNamespace: games}}", has: "- --namespace=games"},
		{values: "local: {mode: kubernetes}", has: "kind: FlowSchema"},
		{values: "local: {mode: kubernetes}", has: "--remote-allocation-timeout=10s"},
		{values: "local: {mode: kubernetes, flowSchema: false}", has: "--remote-allocation-timeout=20s", lacks: "FlowSchema"},
		{values: "{local: {mode: kubernetes}, reaper: {enabled: false}}", lacks: "reaper"},

		{values: own, has: "automountServiceAccountToken: true"},
		{values: "oidc: {audiences: [a], issuers: [{url: 'https://a.example'}]}", lacks: "automountServiceAccountToken: true"},
	} {
		t.Run(fmt.Sprint(i), func(t *testing.T) {
			rendered := mustRender(t, test.values)
			wantText(t, rendered, test.has)
			if test.lacks != "" && strings.Contains(rendered, test.lacks) {
				t.Errorf("%q is in:\n%s", test.lacks, rendered)
			}
		})
	}
}

// blanks returns the values that are empty by default, each as null, which is what a key with nothing after it means.
func blanks(values map[string]any) map[string]any {
	found := map[string]any{}
	for key, value := range values {
		inner, _ := value.(map[string]any)
		if text := fmt.Sprint(value); text == "" || text == "[]" || text == "map[]" {
			found[key] = nil
		} else if len(inner) > 0 {
			found[key] = blanks(inner)
		}
	}
	return found
}

// It also shows that the chart renders the same twice.
func TestABlankValueIsAnEmptyOne(t *testing.T) {
	t.Parallel()
	var defaults map[string]any
	must(t, yaml.Unmarshal([]byte(read(t, "chart/values.yaml")), &defaults))
	blank, err := json.Marshal(blanks(defaults))
	must(t, err)
	const features = `
image: {repository: r, tag: v1}
local: {mode: kubernetes}
service: {loadBalancer: gcp}
tls: {certManager: {enabled: true, issuerRef: {name: studio}}}
podMonitor: {enabled: true}
alerts: {enabled: true}
dashboard: {enabled: true}
autoscaler: {enabled: true}`
	got, err := helm(t, "", append([]string{"template", "allocrouter", "./chart"}, valuesFlags(t, string(blank), features)...)...)
	must(t, err)
	if want := mustRender(t, features); got != want {
		t.Errorf("with %s it renders:\n%s\nwant:\n%s", blank, got, want)
	}
}

func TestWhatCountsAsPublic(t *testing.T) {
	t.Parallel()
	const open = "tls: {mode: none}\nservice: {loadBalancer: %s}"
	const tokens = "oidc: {audiences: [a], issuers: [{url: 'https://a.example'}]}\n"
	const beta = "internal: true, annotations: {service.beta.kubernetes.io/"
	const anyone = "anyone on the internet"
	for values, want := range map[string]string{
		fmt.Sprintf(open, "aws, sourceRanges: [0.0.0.0/0]"):                                                  anyone,
		fmt.Sprintf(open, "aws, sourceRanges: [10.0.0.0/8, '::/0']"):                                         anyone,
		fmt.Sprintf(open, "aws, sourceRanges: [0.0.0.0/1, 128.0.0.0/1]"):                                     anyone,
		fmt.Sprintf(open, "aws, sourceRanges: [10.0.0.0/0]"):                                                 anyone,
		fmt.Sprintf(open, "aws, sourceRanges: [3.0.0.0/8]"):                                                  anyone,
		fmt.Sprintf(open, "aws, sourceRanges: ['2000::/3']"):                                                 anyone,
		fmt.Sprintf(open, "aws, "+beta+"aws-load-balancer-scheme: internet-facing}"):                         anyone,
		fmt.Sprintf(open, "azure, "+beta+"azure-load-balancer-internal: 'false'}"):                           anyone,
		fmt.Sprintf(open, "gcp, internal: true, annotations: {networking.gke.io/load-balancer-type: Other}"): anyone,

		"{service: {loadBalancer: gcp}, server: {extraArgs: [--disable-mtls]}}":                    anyone,
		"{service: {loadBalancer: gcp}, server: {extraEnv: [{name: DISABLE_TLS, value: 'true'}]}}": anyone,
		tokens + fmt.Sprintf(open, "gcp"):                                                          "in plain text",

		tokens + "tls: {mode: serverOnly}\nservice: {loadBalancer: gcp}":                              "",
		fmt.Sprintf(open, "gcp, internal: true, sourceRanges: [0.0.0.0/0]"):                           "",
		fmt.Sprintf(open, "gcp, sourceRanges: [10.0.0.0/8, 172.16.0.0/12, 192.0.2.0/24, 'fd00::/8']"): "",
	} {
		_, err := renderChart(t, values)
		if (err == nil) != (want == "") || !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s\ngives %v, want %q", values, err, want)
		}
	}
}

// object is what tells two manifests apart, and which pods they have or select.
type object struct {
	Kind     string
	Metadata struct{ Namespace, Name string }
	Spec     struct {
		Template struct {
			Metadata struct{ Labels map[string]string }
		}
	}
}

func TestAsADependency(t *testing.T) {
	t.Parallel()
	parent := t.TempDir()
	must(t, os.CopyFS(filepath.Join(parent, "charts/allocrouter"), os.DirFS("chart")))
	write(t, filepath.Join(parent, "Chart.yaml"), []byte(`
apiVersion: v2
name: platform
version: 1.0.0
dependencies:
  - {name: allocrouter, version: "*", alias: eu, condition: eu.enabled}
  - {name: allocrouter, version: "*", alias: US_east}
  - {name: allocrouter, version: "*", alias: spare, condition: spare.enabled}`))
	// A chart that wraps ours often has our name, and so these.
	write(t, filepath.Join(parent, "templates/_helpers.tpl"),
		[]byte(`{{ define "allocrouter.name" }}wrapper{{ end }}{{ define "allocrouter.labels" }}wrapper{{ end }}`))
	write(t, filepath.Join(parent, "values.yaml"), []byte(`
global: {team: online}
eu: &router
  enabled: true
  image: {repository: r, tag: v1}
  local: {mode: kubernetes}
  podSecurityContext: {runAsUser: "", runAsGroup: ""}
  server: {nodeSelector: null}
US_east: *router
spare: {enabled: false}`))

	for _, release := range []string{"games", "eu-us-east", "allocrouter", strings.Repeat("long", 13)} {
		rendered, err := helm(t, "", "template", release, parent)
		must(t, err)
		if strings.Contains(rendered, "spare") || strings.Contains(rendered, "wrapper") || strings.Contains(rendered, "runAsUser") {
			t.Errorf("%s: it renders what it should not:\n%s", release, rendered)
		}
		seen := map[string]bool{}
		for decoder := yaml.NewDecoder(strings.NewReader(rendered)); ; {
			var o object
			err := decoder.Decode(&o)
			if errors.Is(err, io.EOF) {
				break
			}
			must(t, err)
			identities := []string{fmt.Sprint(o.Kind, o.Metadata)}
			if labels := o.Spec.Template.Metadata.Labels; labels != nil {
				identities = append(identities, labels["app.kubernetes.io/name"]+" "+labels["app.kubernetes.io/component"])
			}
			for _, identity := range identities {
				if seen[identity] {
					t.Errorf("%s: both have %s", release, identity)
				}
				seen[identity] = true
			}
		}
		if !seen["eu valkey"] || !seen["us-east reaper"] {
			t.Errorf("%s: it has only %v", release, seen)
		}
	}
}

func TestKustomizeComponents(t *testing.T) {
	t.Parallel()
	need(t, "kubectl", "conda-forge has it as kubernetes-client")
	dir := t.TempDir()
	must(t, os.CopyFS(filepath.Join(dir, "deploy"), os.DirFS(".")))
	base := filepath.Join(dir, "deploy/base/kustomization.yaml")
	write(t, base, []byte(strings.Replace(read(t, base), "newTag: latest", "newName: mine", 1)))
	for _, local := range []string{"local", "local-kubernetes", "local-in-process"} {
		const overlay = "resources: [deploy/gcp]\ncomponents: [deploy/%s/component, deploy/own-store/component, deploy/any-user/component]"
		write(t, filepath.Join(dir, "kustomization.yaml"), fmt.Appendf(nil, overlay, local))
		rendered, err := output(exec.Command("kubectl", "kustomize", dir))
		must(t, err)
		wantText(t, rendered, "name: allocrouter-reaper", "name: allocrouter-store")
		for _, unwanted := range []string{"valkey", "VALKEY", "runAsUser", "image: allocator-server"} {
			if strings.Contains(rendered, unwanted) {
				t.Errorf("%s: %q is in:\n%s", local, unwanted, rendered)
			}
		}
	}
}
