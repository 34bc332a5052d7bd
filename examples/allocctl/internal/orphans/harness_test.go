package orphans_test

import (
	"encoding/json"
	"fmt"
	"io"
	"log"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"

	"github.com/allocrouter/allocrouter/examples/allocctl/internal/cli"
	"github.com/allocrouter/allocrouter/internal/devtools/controlplane"
)

func TestMain(m *testing.M) { controlplane.Main(m) }

type labels = map[string]string

// gameServer is by default Allocated, an hour ago. It is created so, and its mark is dated after that.
type gameServer struct {
	name, state, lastAllocated string
	labels                     labels
	// finalizer keeps it after its deletion, as Agones' does until the pod is gone.
	finalizer bool
}

func marked(name string) gameServer {
	return gameServer{name: name, labels: labels{"allocrouter/orphan": "true", "allocrouter/attempt": "id-" + name}}
}

func (g gameServer) manifest(namespace string) string {
	if g.state == "" {
		g.state = "Allocated"
	}
	if g.lastAllocated == "" {
		g.lastAllocated = time.Now().Add(-time.Hour).Format(time.RFC3339Nano)
	}
	finalizers := "[]"
	if g.finalizer {
		finalizers = `["agones.dev/controller"]`
	}
	labels, _ := json.Marshal(g.labels)
	return fmt.Sprintf(`{"apiVersion": "agones.dev/v1", "kind": "GameServer", "status": {"state": %q, "nodeName": "node-1"},
		"metadata": {"name": %q, "namespace": %q, "labels": %s, "finalizers": %s,
			"annotations": {"agones.dev/last-allocated": %q, "allocrouter/allocated-at": %q}}}`,
		g.state, g.name, namespace, labels, finalizers, g.lastAllocated, time.Now().Add(time.Hour).Format(time.RFC3339Nano))
}

// scene is a namespace on a real API server, and a kubeconfig whose current context, "eu", leads there.
type scene struct {
	*testing.T
	plane      *controlplane.Cluster
	namespace  string
	kubeconfig *api.Config
	client     dynamic.Interface
}

func newScene(t *testing.T, servers ...gameServer) *scene {
	s := &scene{T: t, plane: controlplane.Shared(t), kubeconfig: api.NewConfig()}
	s.plane.InstallGameServers(t)
	s.namespace = s.plane.Namespace(t, "games")
	config := s.admin()
	config.QPS = -1
	var err error
	s.client, err = dynamic.NewForConfig(config)
	s.must(err)
	s.addContext("eu", s.admin())
	s.kubeconfig.CurrentContext = "eu"
	s.create(servers...)
	return s
}

func (s *scene) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s *scene) admin() *rest.Config { return s.plane.Config(s.plane.AdminToken) }

func (s *scene) gameServers() dynamic.ResourceInterface {
	return s.client.Resource(schema.GroupVersionResource{Group: "agones.dev", Version: "v1", Resource: "gameservers"}).Namespace(s.namespace)
}

func (s *scene) addContext(name string, config *rest.Config) {
	s.kubeconfig.Clusters[name] = &api.Cluster{Server: config.Host, CertificateAuthorityData: config.CAData}
	s.kubeconfig.AuthInfos[name] = &api.AuthInfo{Token: config.BearerToken}
	s.kubeconfig.Contexts[name] = &api.Context{Cluster: name, AuthInfo: name}
}

// addProxiedContext leads to the API server through intercept, which calls next to pass a request on.
func (s *scene) addProxiedContext(name string, intercept func(w http.ResponseWriter, r *http.Request, next http.Handler)) {
	target, err := url.Parse(s.admin().Host)
	s.must(err)
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.ErrorLog = log.New(io.Discard, "", 0)
	proxy.Transport, err = rest.TransportFor(s.admin())
	s.must(err)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { intercept(w, r, proxy) }))
	s.Cleanup(server.Close)
	s.addContext(name, &rest.Config{Host: server.URL})
}

func (s *scene) create(servers ...gameServer) {
	if len(servers) == 0 {
		return
	}
	var manifests strings.Builder
	for _, server := range servers {
		manifests.WriteString(server.manifest(s.namespace))
	}
	s.kubectl(manifests.String(), "create", "-f", "-")
}

// kubectl may be called from a handler.
func (s *scene) kubectl(input string, args ...string) string {
	out, err := s.plane.TryKubectl([]byte(input), append(args, "--namespace", s.namespace)...)
	if err != nil {
		s.Error(err)
	}
	return out
}

// wantAlive checks which servers are neither deleted nor being deleted.
func (s *scene) wantAlive(want ...string) {
	s.Helper()
	const template = `{{range .items}}{{if not .metadata.deletionTimestamp}}{{.metadata.name}} {{end}}{{end}}`
	got := strings.Fields(s.kubectl("", "get", "gameservers", "--output=go-template="+template))
	slices.Sort(want)
	if !slices.Equal(got, want) {
		s.Errorf("the servers alive are %v, want %v", got, want)
	}
}

// run runs "allocctl orphans" with the scene's kubeconfig, and checks its exit code and its output.
func (s *scene) run(line string, code int, wants ...string) string {
	s.Helper()
	path := filepath.Join(s.TempDir(), "kubeconfig")
	s.must(clientcmd.WriteToFile(*s.kubeconfig, path))
	return run(s.T, "--kubeconfig "+path+" "+strings.ReplaceAll(line, "$NS", s.namespace), code, wants...)
}

func run(t *testing.T, line string, code int, wants ...string) string {
	t.Helper()
	var stdout, stderr strings.Builder
	got := cli.Run(t.Context(), strings.Fields("orphans "+line), strings.NewReader(""), &stdout, &stderr)
	all := stdout.String() + stderr.String()
	if got != code {
		t.Errorf("%s: exit code %d, want %d:\n%s", line, got, code, all)
	}
	for _, want := range wants {
		if !strings.Contains(strings.Join(strings.Fields(all), " "), want) {
			t.Errorf("%s: the output lacks %q:\n%s", line, want, all)
		}
	}
	return stdout.String()
}

// wantActions reaps in one context, and checks what is reported of each server.
func (s *scene) wantActions(flags string, want map[string]string) {
	s.Helper()
	var report struct {
		Contexts []struct {
			Servers []struct{ Name, Action string }
		}
	}
	s.must(json.Unmarshal([]byte(s.run("reap -n $NS -o json "+flags, 0)), &report))
	got := map[string]string{}
	for _, server := range report.Contexts[0].Servers {
		got[server.Name] = server.Action
	}
	if !maps.Equal(got, want) {
		s.Errorf("reap %s: got %v, want %v", flags, got, want)
	}
}
