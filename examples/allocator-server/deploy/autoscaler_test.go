package deploy_test

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/allocrouter/allocrouter/internal/certs"
	"github.com/allocrouter/allocrouter/internal/pki"
	"github.com/allocrouter/allocrouter/internal/render"
)

func TestAutoscalerFromTheChart(t *testing.T) {
	t.Parallel()
	const token = "0123456789abcdef"
	in := newInstallation(t)
	eu := newCluster(t, "eu")
	ca := pki.MustIssue(nil, pki.Spec{Name: "webhooks"})
	webhook := pki.MustIssue(ca, pki.Spec{Usage: pki.Server, Name: "webhook", Hosts: []string{"127.0.0.1"}})
	policies := map[string][]byte{"policy.yaml": render.Policy(eu.Policy(1, 100)), "secret.yaml": render.Secret(eu.Secret())}
	in.plane.Apply(t,
		render.Files(in.namespace, "allocrouter-policies", policies),
		render.Files(in.namespace, "allocrouter-autoscaler-token", map[string][]byte{"token": []byte(token)}),
		render.Files(in.namespace, "allocrouter-autoscaler-tls", map[string][]byte{"tls.crt": webhook.CertPEM, "tls.key": webhook.KeyPEM}))
	port := freePorts(t, 1)[0]
	server := in.deploy(fmt.Sprintf("server: {replicas: 1}\nnetworkPolicy: {enabled: true}\nautoscaler: {enabled: true, port: %d}", port))

	roots, err := certs.Parse(ca.CertPEM)
	must(t, err)
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true, TLSClientConfig: &tls.Config{RootCAs: certs.Pool(roots)}}}
	address := server.spec.Containers[0].address(in.field("service/allocrouter", `.spec.ports[?(@.name=="autoscaler")].targetPort`))
	question := strings.NewReader(`{"request": {"name": "arena", "namespace": "default", "status": {}}}`)
	reply, err := client.Post("https://"+address+"/autoscale/eu?max=9&token="+token, "application/json", question)
	must(t, err)
	reply.Body.Close()
	wantText(t, reply.Status, "200")
	wantText(t, in.field("networkpolicy/allocrouter", ".spec.ingress[*].ports[*].port"), fmt.Sprint(port))
}

func TestBadAutoscalerValuesAreRefused(t *testing.T) {
	t.Parallel()
	const noStore = "valkey: {enabled: false}\nlocal: {mode: inProcess}\npolicies: {source: none}"
	for values, want := range map[string]string{
		"{autoscaler: {enabled: true, port: 9090}, server: {replicas: 1}}": "autoscaler.port must differ",
		"autoscaler: {enabled: true}\n" + noStore:                          "only its own calls",
		"autoscaler: {token: secret}":                                      "'token' not allowed",
	} {
		_, err := renderChart(t, values)
		wantError(t, err, want)
	}
}
