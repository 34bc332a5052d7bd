package cli_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/allocrouter/allocrouter/allocator/allocatortest"
	"github.com/allocrouter/allocrouter/examples/allocctl/internal/cli"
	"github.com/allocrouter/allocrouter/examples/internal/version"
	"github.com/allocrouter/allocrouter/internal/render"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// ctl runs a command line, checks its exit code and that its output has each of
// wants, and returns its standard output.
func ctl(t *testing.T, line string, code int, wants ...string) string {
	t.Helper()
	var stdout, stderr strings.Builder
	got := cli.Run(t.Context(), strings.Fields(line), strings.NewReader(""), &stdout, &stderr)
	all := stdout.String() + stderr.String()
	if got != code {
		t.Errorf("allocctl %s: exit code %d, want %d:\n%s", line, got, code, all)
	}
	for _, want := range wants {
		if !strings.Contains(all, want) {
			t.Errorf("allocctl %s: the output lacks %q:\n%s", line, want, all)
		}
	}
	return stdout.String()
}

func decode[T any](t *testing.T, text string) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		t.Fatalf("%v:\n%s", err, text)
	}
	return value
}

func write(t *testing.T, path string, parts ...[]byte) {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, slices.Concat(parts...), 0o600); err != nil {
		t.Fatal(err)
	}
}

func read(t *testing.T, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

// enter moves to an empty folder. It has the clusters' manifests, in order of
// priority, in p.yaml, and each one's Secret in a folder of its name.
func enter(t *testing.T, clusters ...*allocatortest.Cluster) {
	t.Helper()
	t.Chdir(t.TempDir())
	var manifests [][]byte
	for i, c := range clusters {
		secret := c.Secret()
		manifests = append(manifests, render.Policy(c.Policy(int32(i), 100)), render.Secret(secret))
		write(t, c.Name()+"/tls.crt", secret.Certificate)
		write(t, c.Name()+"/tls.key", secret.Key)
		write(t, c.Name()+"/ca.crt", secret.CA)
	}
	write(t, "p.yaml", manifests...)
}

func TestBadCommandLines(t *testing.T) {
	enter(t)
	for line, want := range map[string]string{
		"chek":                        "Did you mean",
		"certs int":                   `unknown command "int"`,
		"check":                       "give --policies",
		"check -o yaml":               "must be text or json",
		"check --policies none.yaml":  "none.yaml",
		"check --endpoint https://a":  "--endpoint: ",
		"check --policies p --cert c": "need --endpoint",
		"check --endpoint 127.0.0.1:1 --policies p.yaml":         "not both",
		"check --endpoint 127.0.0.1:1 --cert c":                  "go together",
		"check --endpoint 127.0.0.1:1 --cacert none":             "--cacert: open none",
		"explain --policies p.yaml --only":                       "--only needs --prefer",
		"allocate --policies p.yaml --fleet=":                    "--fleet is empty",
		"allocate --policies p.yaml --count 0":                   "--count must be",
		"allocate --policies p.yaml -f -":                        "standard input: holds no request",
		"allocate --policies p.yaml --wait 2h":                   "--wait must be",
		"allocate --policies p.yaml --in-cluster=":               "--in-cluster is empty",
		"allocate --policies p.yaml --latency 50ms":              "--latency and --pings go together",
		"allocate --policies p.yaml --latency 50 --pings eu=1ms": "--latency: \"50\" is not a time",
		"allocate --policies p.yaml --latency 5ms --pings eu":    "--pings: \"eu\" is not region=ping",
		"allocate --endpoint 127.0.0.1:1 --key-lifetime 1h":      "need policies",
		"find m1 --policies p.yaml":                              "only a server or a store remembers keys",
		"release --endpoint 127.0.0.1:1":                         "accepts 1 arg",
		"release m1 --endpoint 127.0.0.1:1 --client a":           "--client needs --store",
		"fake --clusters eu,eu":                                  "twice",
		"fake --out p.yaml":                                      "give --force",
	} {
		if out := ctl(t, line, 2, want); out != "" {
			t.Errorf("allocctl %s wrote to standard output: %s", line, out)
		}
	}
}

func TestVersion(t *testing.T) {
	ctl(t, "--version", 0, "allocctl version "+version.String())
}

func TestCompletion(t *testing.T) {
	ctl(t, "__complete certs re", 0, "revoke")
	ctl(t, "__complete check -o j", 0, "json")
}
