package deploy_test

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"

	"github.com/allocrouter/allocrouter/internal/devtools/controlplane"
)

// helm runs with no configuration but the kubeconfig, which may be empty.
func helm(t *testing.T, kubeconfig string, args ...string) (string, error) {
	t.Helper()
	need(t, "helm", "conda-forge has it as kubernetes-helm")
	cmd := exec.Command("helm", args...)
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + t.TempDir(), "KUBECONFIG=" + kubeconfig}
	return output(cmd)
}

// valuesFlags turns YAML texts into flags. Of two that set a value, the later wins.
func valuesFlags(t *testing.T, values ...string) (flags []string) {
	const image = "image: {repository: registry.example.com/allocrouter, tag: v1}"
	for _, text := range append([]string{image}, values...) {
		flags = append(flags, "--values="+write(t, filepath.Join(t.TempDir(), "values.yaml"), []byte(text)))
	}
	return flags
}

// release is the chart in a namespace of its own, which enforces the restricted pod security standard.
type release struct {
	t         *testing.T
	plane     *controlplane.Cluster
	namespace string
	// games is another namespace, for policies and game servers. Values call it $GAMES.
	games string
	// source is a folder with another version's chart and programs, or empty for this one's.
	source string

	valkey     *process
	valkeyPort int
}

// program returns the path of one that an image has.
func (r *release) program(name string) string {
	switch {
	case name == "valkey-server":
		return name
	case r.source != "":
		return filepath.Join(r.source, name)
	default:
		return program(r.t, name)
	}
}

var installDefinitions sync.Once

func newRelease(t *testing.T) *release {
	plane := controlplane.Shared(t)
	installDefinitions.Do(func() {
		plane.Kubectl(t, "apply", "-f", "testdata/definitions.yaml")
		plane.Kubectl(t, "wait", "--for=condition=Established", "--timeout=2m", "-f", "testdata/definitions.yaml")
	})
	r := &release{t: t, plane: plane, namespace: plane.Namespace(t, "router"), games: plane.Namespace(t, "games")}
	plane.Kubectl(t, "label", "namespace", r.namespace, "pod-security.kubernetes.io/enforce=restricted")
	return r
}

// install installs or upgrades.
func (r *release) install(values ...string) error {
	for i := range values {
		values[i] = strings.ReplaceAll(values[i], "$GAMES", r.games)
	}
	chart := "./chart"
	if r.source != "" {
		chart = filepath.Join(r.source, "examples/allocator-server/deploy/chart")
	}
	args := []string{"upgrade", "--install", "allocrouter", chart, "--namespace=" + r.namespace}
	_, err := helm(r.t, r.kubeconfig(r.plane.AdminToken), append(args, valuesFlags(r.t, values...)...)...)
	return err
}

func (r *release) kubeconfig(token string) string {
	connection := r.plane.Config(token)
	config := api.NewConfig()
	config.Clusters["test"] = &api.Cluster{Server: connection.Host, CertificateAuthorityData: connection.CAData}
	config.AuthInfos["test"] = &api.AuthInfo{Token: token}
	config.Contexts["test"] = &api.Context{Cluster: "test", AuthInfo: "test"}
	config.CurrentContext = "test"
	path := filepath.Join(r.t.TempDir(), "kubeconfig")
	must(r.t, clientcmd.WriteToFile(*config, path))
	return path
}

func (r *release) kubectl(args ...string) string {
	r.t.Helper()
	return r.plane.Kubectl(r.t, append(args, "--namespace="+r.namespace)...)
}

// field returns what a JSONPath selects in an object, such as deployment/allocrouter.
func (r *release) field(object, path string) string {
	r.t.Helper()
	return r.kubectl("get", object, "--output=jsonpath={"+path+"}")
}

func decodeField[T any](r *release, object, path string) (value T) {
	r.t.Helper()
	must(r.t, json.Unmarshal([]byte(r.field(object, path)), &value))
	return value
}
