package sources

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/spf13/pflag"
	"go.uber.org/goleak"

	"github.com/allocrouter/allocrouter/internal/render"
	"github.com/allocrouter/allocrouter/mtls"
	"github.com/allocrouter/allocrouter/policy"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func open(t *testing.T, args string) (policy.Source, mtls.Source, error) {
	t.Helper()
	var flags Flags
	set := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.Register(set)
	if err := set.Parse(strings.Fields(args)); err != nil {
		t.Fatal(err)
	}
	return flags.Open()
}

func TestWhichFlagsGoTogether(t *testing.T) {
	t.Chdir(t.TempDir())
	t.Setenv("KUBECONFIG", "absent")
	t.Setenv("KUBERNETES_SERVICE_HOST", "")
	const kubeconfig = "{current-context: c, contexts: [{name: c, context: {cluster: c}}], " +
		"clusters: [{name: c, cluster: {server: 'https://cluster.invalid'}}]}"
	if err := os.WriteFile("config", []byte(kubeconfig), 0o600); err != nil {
		t.Fatal(err)
	}
	for args, want := range map[string]string{
		"":                                       "give --policies",
		"--policies a --kubernetes":              "not both",
		"--policies a --kubernetes-namespaces b": "needs --kubernetes",
		"--kubernetes":                           "found no cluster",
		"--kubernetes --kubeconfig absent":       "--kubeconfig: ",
		"--kubernetes --kubeconfig config":       "<nil>",
		"--kubernetes --kubeconfig config --kubernetes-namespaces a,B": `"B" is not a namespace`,
	} {
		if _, _, err := open(t, args); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v, want %s", args, err, want)
		}
	}
}

func TestSecretsDirAddsToTheManifests(t *testing.T) {
	t.Chdir(t.TempDir())
	if err := errors.Join(
		os.WriteFile("a.yaml", render.Secret(mtls.Secret{Name: "eu", CA: []byte("manifest")}), 0o600),
		os.MkdirAll("mounted/eu", 0o700),
		os.WriteFile("mounted/eu/ca.crt", []byte("shadowed"), 0o600),
		os.WriteFile("mounted/ca.crt", []byte("mounted"), 0o600),
	); err != nil {
		t.Fatal(err)
	}
	for dir, want := range map[string]string{"mounted": "eu=manifest =mounted <nil>", "absent": "absent: "} {
		_, secrets, err := open(t, "--policies a.yaml --secrets-dir "+dir)
		if err != nil {
			t.Fatal(err)
		}
		var got strings.Builder
		ctx, cancel := context.WithCancel(t.Context())
		err = secrets.Watch(ctx, func(u mtls.Update) {
			for _, secret := range u.Secrets {
				fmt.Fprintf(&got, "%s=%s ", secret.Name, secret.CA)
			}
			cancel()
		})
		cancel()
		if !strings.HasPrefix(got.String()+fmt.Sprint(err), want) {
			t.Errorf("got %s%v, want %s", &got, err, want)
		}
	}
}
