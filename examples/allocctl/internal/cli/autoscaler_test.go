package cli_test

import (
	"encoding/base64"
	"reflect"
	"testing"

	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/allocrouter/allocrouter/internal/pki"
)

func TestAutoscaler(t *testing.T) {
	t.Chdir(t.TempDir())
	ca := pki.MustIssue(nil, pki.Spec{Name: "webhooks"})
	write(t, "ca.pem", ca.KeyPEM, ca.CertPEM)
	write(t, "token", []byte("\uFEFFa+token/with=signs\r\nthe-older-token-here\r\n"))
	write(t, "empty", nil)
	const command = "autoscaler arena -n games --cluster eu/1 --url https://router:8444/ --token-file token --ca-file ca.pem --max 400 "
	text := ctl(t, command+"--buffer 0", 0)
	want := `apiVersion: autoscaling.agones.dev/v1
kind: FleetAutoscaler
metadata:
  name: arena
  namespace: games
spec:
  fleetName: arena
  sync:
    type: FixedInterval
    fixedInterval:
      seconds: 2
  policy:
    type: Chain
    chain:
      - id: demand
        type: Webhook
        webhook:
          url: https://router:8444/autoscale/eu%2F1?buffer=0&max=400&token=a%2Btoken%2Fwith%3Dsigns
          caBundle: ` + base64.StdEncoding.EncodeToString(ca.CertPEM) + `
      - id: fallback
        type: Buffer
        buffer:
          bufferSize: 40
          maxReplicas: 400
`
	if text != want {
		t.Errorf("got:\n%s\nwant:\n%s", text, want)
	}
	converted, err := yaml.ToJSON([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	if asJSON := ctl(t, command+"--buffer 0 -o json", 0); !reflect.DeepEqual(decode[any](t, asJSON), decode[any](t, string(converted))) {
		t.Errorf("the JSON differs from the YAML:\n%s", asJSON)
	}

	for flags, want := range map[string]string{
		"--max 0":               "--max must be",
		"--buffer 401":          "from 0 to --max",
		"--sync 1500ms":         "whole number of seconds",
		"--url http://router":   "--url must be",
		"--url router:8444":     "--url must be",
		"--cluster ..":          "--cluster is no name",
		"--token-file empty":    "empty is empty",
		"--token-file missing":  "--token-file: ",
		"--ca-file token":       "--ca-file: token",
		"--namespace Not_Valid": "--namespace",
	} {
		ctl(t, command+flags, 2, want)
	}
}
