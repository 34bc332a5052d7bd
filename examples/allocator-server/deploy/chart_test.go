package deploy_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/labels"
)

func TestInstallUpgradeAndUninstall(t *testing.T) {
	t.Parallel()
	r := newRelease(t)
	const kinds = "deploy,svc,pdb,sa,cm,netpol,cronjob,certificate,podmonitor,prometheusrule"
	wantKinds := func(want string) {
		t.Helper()
		got := strings.Fields(r.kubectl("get", kinds, "--output=jsonpath={.items[*].kind}"))
		if !slices.Equal(got, strings.Fields(want)) {
			t.Errorf("the namespace has %v, want %s", got, want)
		}
	}

	must(t, r.install())
	wantKinds("Deployment Deployment Service Service PodDisruptionBudget ServiceAccount NetworkPolicy")

	must(t, r.install(read(t, "testdata/everything.yaml")))
	wantKinds(`Deployment Deployment Service PodDisruptionBudget ServiceAccount ServiceAccount ConfigMap
		NetworkPolicy Certificate PodMonitor PodMonitor PrometheusRule`)
	wantText(t, r.field("deployment/allocrouter", ".spec"), `"replicas":5`, `"GOMEMLIMIT","value":"819MiB"`, `"pool":"services"`)
	wantText(t, r.field("certificate/allocrouter", ".spec"),
		`"secretName":"allocrouter-tls"`, `"allocrouter.`+r.namespace+`.svc"`, `"router.example.com"`)
	wantText(t, r.field("networkpolicy/allocrouter", ".spec.ingress"),
		`{"ports":[{"port":8080,`, `"192.0.2.0/24"}}],"ports":[{"port":8443,`, `"monitoring"}}}],"ports":[{"port":9090,`)
	if r.field("configmap/allocrouter-dashboard", `.data.allocrouter\.json`) != strings.TrimSpace(read(t, dashboardFile)) {
		t.Error("the ConfigMap does not hold the dashboard as it is")
	}
	wantText(t, r.field("flowschema/allocrouter."+r.namespace, ".spec.rules"), `"namespace":"`+r.namespace, "gameserverallocations")
	r.checkRules()
	r.checkPods()

	must(t, r.install("disruptionBudget: {enabled: false}"))
	wantKinds("Deployment Deployment Service Service ServiceAccount NetworkPolicy")

	cmd := exec.Command("helm", "uninstall", "allocrouter", "--namespace="+r.namespace)
	cmd.Env = []string{"HOME=" + t.TempDir(), "KUBECONFIG=" + r.kubeconfig(r.plane.AdminToken)}
	_, err := output(cmd)
	must(t, err)
	wantKinds("")
}

// checkRules expects the rules of testdata/everything.yaml, about the job that the PodMonitor makes.
func (r *release) checkRules() {
	t := r.t
	need(t, "promtool", "Debian has it in prometheus")
	text := r.field("prometheusrule/allocrouter", ".spec")
	_, err := output(exec.Command("promtool", "check", "rules", write(t, filepath.Join(t.TempDir(), "rules.json"), []byte(text))))
	must(t, err)

	job := r.field("podmonitor/allocrouter", ".spec.podMetricsEndpoints[0].relabelings[0].replacement")
	rules := parseRules(t, text)
	for _, rule := range rules {
		if strings.Count(rule.Expr, "{") != strings.Count(rule.Expr, `{job="`+job+`"`) {
			t.Errorf("%s looks beyond the job %s:\n%s", rule.Alert, job, rule.Expr)
		}
		wantText(t, rule.Annotations["runbook_url"], "https://wiki.example.com/runbooks#")
	}
	reaperJob := r.field("podmonitor/allocrouter-reaper", ".spec.podMetricsEndpoints[0].relabelings[0].replacement")
	wantText(t, r.field("prometheusrule/allocrouter", ".spec.groups[1].rules[0].expr"), `overdue_servers{job="`+reaperJob+`"}`)
	if len(rules) != len(parseRules(t, read(t, alertsFile)))-1 || strings.Contains(text, "AllocrouterOrphansUnmarked") {
		t.Errorf("the disabled alert is not the only one left out:\n%s", text)
	}
}

// checkPods expects the namespace to admit both kinds of pod, and the selectors to match only the server's.
func (r *release) checkPods() {
	type template struct {
		Metadata struct{ Labels map[string]string }
		Spec     json.RawMessage
	}
	r.plane.Apply(r.t, []byte("apiVersion: scheduling.k8s.io/v1\nkind: PriorityClass\nmetadata: {name: high}\nvalue: 1"))
	for name, pod := range map[string]template{
		"server": decodeField[template](r, "deployment/allocrouter", ".spec.template"),
		"reaper": decodeField[template](r, "deployment/allocrouter-reaper", ".spec.template"),
	} {
		podLabels, err := json.Marshal(pod.Metadata.Labels)
		must(r.t, err)
		const manifest = `{"apiVersion": "v1", "kind": "Pod", "metadata": {"namespace": %q, "name": %q, "labels": %s}, "spec": %s}`
		r.plane.Apply(r.t, fmt.Appendf(nil, manifest, r.namespace, name, podLabels, pod.Spec))
	}
	for object, path := range map[string]string{
		"service/allocrouter":       ".spec.selector",
		"pdb/allocrouter":           ".spec.selector.matchLabels",
		"podmonitor/allocrouter":    ".spec.selector.matchLabels",
		"networkpolicy/allocrouter": ".spec.podSelector.matchLabels",
	} {
		selector := decodeField[labels.Set](r, object, path).String()
		if pods := r.kubectl("get", "pods", "--selector="+selector, "--output=name"); pods != "pod/server" {
			r.t.Errorf("%s selects %q", object, pods)
		}
	}
}

func TestAWSNeedsTheReadinessGate(t *testing.T) {
	t.Parallel()
	r := newRelease(t)
	const values = "service: {loadBalancer: aws}"
	const label = "elbv2.k8s.aws/pod-readiness-gate-inject=enabled"
	wantError(t, r.install(values), "kubectl label namespace "+r.namespace+" "+label)
	r.plane.Kubectl(t, "label", "namespace", r.namespace, label)
	must(t, r.install(values))

	namespace := find(t, r.kubectl("kustomize", "aws"), "Namespace")
	wantText(t, labels.Set(namespace.Metadata.Labels).String(), label)
}

// resource has the fields that the chart and the kustomize folders must agree on.
type resource struct {
	Kind     string
	Metadata struct{ Labels, Annotations map[string]string }
	Spec     struct {
		Type                  string
		ExternalTrafficPolicy string `yaml:"externalTrafficPolicy"`
	}
}

func find(t *testing.T, manifests, kind string) resource {
	t.Helper()
	decoder := yaml.NewDecoder(strings.NewReader(manifests))
	for {
		var r resource
		must(t, decoder.Decode(&r))
		if r.Kind == kind {
			return r
		}
	}
}

func renderChart(t *testing.T, values string) (string, error) {
	t.Helper()
	return helm(t, "", append([]string{"template", "allocrouter", "./chart"}, valuesFlags(t, values)...)...)
}

func TestLoadBalancersAgreeWithKustomize(t *testing.T) {
	t.Parallel()
	need(t, "kubectl", "conda-forge has it as kubernetes-client")
	for cloud, internal := range map[string]string{
		"aws":   "aws-load-balancer-scheme: internal",
		"azure": `azure-load-balancer-internal: "true"`,
		"gcp":   "networking.gke.io/load-balancer-type: Internal",
	} {
		rendered, err := renderChart(t, "service: {loadBalancer: "+cloud+"}")
		must(t, err)
		kustomized, err := output(exec.Command("kubectl", "kustomize", cloud))
		must(t, err)
		got := find(t, rendered, "Service")
		want := find(t, kustomized, "Service")
		if got.Spec != want.Spec || !maps.Equal(got.Metadata.Annotations, want.Metadata.Annotations) {
			t.Errorf("%s: the chart has %+v, and kustomize %+v", cloud, got, want)
		}

		rendered, err = renderChart(t, "service: {internal: true, loadBalancer: "+cloud+"}")
		must(t, err)
		wantText(t, rendered, internal)
	}
}

func TestBadValuesAreRefused(t *testing.T) {
	t.Parallel()
	const policy = "{metadata: {name: eu}, spec: {priority: 1, weight: 1, connectionInfo: {namespace: default, secretName: eu}}}"
	for values, want := range map[string]string{
		"replicas: 3":                                    "'replicas' not allowed",
		"server: {replicas: -1}":                         "/server/replicas",
		"server: {resources: {limit: {cpu: 1}}}":         "'limit' not allowed",
		"server: {resources: {limits: {memory: 1.5GB}}}": "/server/resources/limits/memory",
		"server: {grants: [{namespace: a, client: b}]}":  "/server/grants/0/client",
		"disruptionBudget: {maxUnavailable: 0}":          "/disruptionBudget/maxUnavailable",
		"policies: {source: configmap}":                  "/policies/source",
		"policies: {source: inline}":                     "/policies/inline",
		"policies: {namespaces: []}":                     "/policies/namespaces",
		"reaper: {namespaces: ['*', games]}":             "/reaper/namespaces",
		"store: {url: 'redis://valkey'}":                 "'url' not allowed",
		"store: {keyLifetime: 2 hours}":                  "/store/keyLifetime",
		"tls: {certManager: {enabled: true}}":            "/tls/certManager/issuerRef/name",
		"networkPolicy: {clients: [{podselector: {}}]}":  "'podselector' not allowed",

		"policies: {source: inline, inline: [{metadata: {name: eu}, spec: {wieght: 1}}]}": "'wieght' not allowed",

		"policies: {source: inline, inline: [" + policy + "]}": "add it to policies.secretNames",
		"policies: {inline: [" + policy + "]}":                 "needs policies.source=inline",

		"{policies: {source: none}, local: {mode: allocator}, server: {routeAll: true}}": "routeAll needs policies",
		"{policies: {source: none}, local: {mode: kubernetes, namespaces: [games]}}":     "must include server.defaultNamespace",
		"{policies: {source: none, secretNames: [eu]}, local: {mode: allocator}}":        "secretNames has no use",
		"{tls: {mode: none}, server: {grants: [{namespace: a, client: b.crt}]}}":         "needs client certificates",
		"tls: {mode: none, certManager: {enabled: true, issuerRef: {name: studio}}}":     "certManager has no use",
		"{alerts: {enabled: true, disabled: [Down]}, podMonitor: {enabled: true}}":       `no alert "Down"`,
		"{networkPolicy: {enabled: true}, podMonitor: {enabled: true}}":                  "would shut Prometheus out",
		"{tls: {mode: serverOnly}, service: {loadBalancer: azure}}":                      "anyone on the internet",

		"{tls: {mode: none}, server: {routers: [a.crt]}}": "routers needs client",
		"valkey: {enabled: false}":                        "several replicas need a store",
		"valkey: {resources: {limits: null}}":             "needs a memory limit",
		"image: {tag: 1.10}":                              "/image/tag",
		"oidc: {issuers: [{url: 'https://a'}]}":           "needs oidc.audiences",
		"oidc: {audiences: [a]}":                          "need oidc.issuers",

		"{valkey: {enabled: false}, local: {mode: inProcess}}":                              "one key can get two",
		"server: {keyScopes: [{scope: a, client: 'https://a#b'}]}":                          "is not in oidc.issuers",
		"tls: {certManager: {enabled: true, issuerRef: {name: acme}, serviceNames: false}}": "has no name",

		"server: {enabled: false}":            "nothing to run",
		"policies: {source: none}":            "no cluster to allocate in",
		"local: {serverName: agones}":         "needs local.tls=verifyName",
		"store: {tlsSecret: store}":           "needs store.secret",
		"server: {attemptTimeoutSeconds: 31}": "above server.callTimeoutSeconds",
		"server: {ports: {admin: 8443}}":      "must all differ",
		"service: {internal: true}":           "need service.loadBalancer",
		"alerts: {enabled: true}":             "needs podMonitor.enabled",
	} {
		t.Run(want, func(t *testing.T) {
			_, err := renderChart(t, values)
			wantError(t, err, want)
		})
	}
}
