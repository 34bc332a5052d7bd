package main

import (
	"encoding/json"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/allocrouter/allocrouter/allocator/allocatortest"
	"github.com/allocrouter/allocrouter/internal/devtools/controlplane"
	"github.com/allocrouter/allocrouter/internal/devtools/issuertest"
	"github.com/allocrouter/allocrouter/internal/render"
	"github.com/allocrouter/allocrouter/mtls"
	"github.com/allocrouter/allocrouter/policy"
)

// postAs has a token and no certificate.
func (s *site) postAs(token string, args ...string) string {
	args = append(args, "-sSi", "--cacert", "client/ca.crt", "-H", "Authorization: Bearer "+token, "-d", "{}")
	return s.run(need(s.TB, "curl", "apt install curl"), append(args, "https://"+s.addresses["http-port"]+"/gameserverallocation")...)
}

// buildAllocctl returns the path of the program.
func buildAllocctl(t *testing.T) string {
	path := filepath.Join(filepath.Dir(binary), "allocctl")
	if out, err := exec.Command("go", "build", "-buildvcs=false", "-o", path, "../allocctl").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return path
}

func TestServiceAccountTokens(t *testing.T) {
	plane := controlplane.Shared(t)
	cluster := plane.Config("")
	tokenOf := func(account, audience string) string {
		plane.ServiceAccountToken(t, account)
		return plane.Kubectl(t, "create", "token", "--namespace=allocrouter", account, "--audience="+audience)
	}
	name := cluster.Host + "#system:serviceaccount:allocrouter:matchmaker"
	matchmaker := tokenOf("matchmaker", "allocrouter")

	s := newSite(t, allocatortest.New(t, "eu", allocatortest.WithServers(5)))
	s.write("cluster.crt", cluster.CAData)
	s.write("own-token", []byte(plane.ServiceAccountToken(t, "allocrouter")))
	s.start("--oidc-issuer", cluster.Host, "--oidc-audience", "allocrouter", "--oidc-ca-file", "cluster.crt",
		"--oidc-token-file", cluster.Host+"=own-token", "--access-log", "-",
		"--grant", "default="+name, "--grant", "default=studio.crt", "--key-scope", "studio.crt/matchmaker="+name)

	const key = "Idempotency-Key: match"
	s.expect(s.post("{}", "-H", key), `"eu-1"`)
	s.expect(s.postAs(matchmaker, "-H", key), `"eu-1"`)
	s.expect(s.postAs(tokenOf("game-server", "allocrouter")), " 403", "allocrouter:game-server")
	s.expect(s.postAs(tokenOf("matchmaker", "vault")), " 401", "another audience")
	s.expect(s.postAs(plane.ServiceAccountToken(t, "matchmaker")), " 401") // the one for the API server itself

	allocctl := buildAllocctl(t)
	s.write("token", []byte(matchmaker+"\n"))
	s.write("stale-token", []byte(matchmaker[:len(matchmaker)-8]+"AAAAAAAA"))
	at := []string{"--endpoint", s.addresses["grpc-port"], "--cacert", "client/ca.crt", "--token-file"}
	s.expect(s.run(allocctl, slices.Concat([]string{"allocate"}, at, []string{"token"})...), "eu-2")
	s.expect(s.run(allocctl, slices.Concat([]string{"find", "match"}, at, []string{"token"})...), "eu-1")
	s.expect(s.run(allocctl, slices.Concat([]string{"check"}, at, []string{"stale-token"})...), "Unauthenticated", "exit status 1")

	s.write("client-ca/left.deny", []byte(name))
	s.until("the denial", func() bool { return strings.Contains(s.postAs(matchmaker, "-H", key), "denied by left.deny") })
	s.expect(s.log(), `"client":"`+name+`"`)
	for _, part := range strings.Split(matchmaker, ".")[1:] {
		if strings.Contains(s.log()+s.get("admin-port", "/calls?key=match")+s.get("admin-port", "/status"), part) {
			t.Error("the token is in the log or the status")
		}
	}
}

func TestARouterPresentsTheTokenInItsSecret(t *testing.T) {
	issuer := issuertest.Start(t)
	behind := newSite(t, allocatortest.New(t, "eu", allocatortest.WithServers(100)))
	behind.start("--disable-mtls", "--oidc-issuer", issuer.URL, "--oidc-audience", issuertest.Audience, "--oidc-ca-file", issuer.CAFile,
		"--grant", "default="+issuer.URL+"#hub", "--router", issuer.URL+"#hub")
	behind.expect(behind.post("{}"), " 401")

	hub := newSite(t)
	hub.write("policies/behind.yaml", render.Policy(policy.Policy{
		Name: "behind", Namespace: "default", Weight: 1,
		Endpoints: []string{behind.addresses["grpc-port"]}, TargetNamespace: "default", SecretName: "behind",
	}))
	writeToken := func(token string) {
		hub.write("policies/secret.yaml", render.Secret(mtls.Secret{Name: "behind", CA: behind.ca.CertPEM, Token: []byte(token)}))
	}
	expired := issuer.Token("hub", issuertest.Claims{"exp": 1})
	writeToken(expired)
	hub.start("--policies", "policies")
	refusal := hub.post("{}")
	hub.expect(refusal, " 503", "it has expired")

	writeToken(issuer.Token("hub"))
	hub.until("the new token", func() bool { return strings.Contains(hub.post("{}"), `"eu-1"`) })
	if strings.Contains(refusal+hub.log()+hub.get("admin-port", "/status"), expired) {
		t.Error("the token is in an error, the log or the status")
	}
}

func TestTokenFlags(t *testing.T) {
	const issuer = "--oidc-issuer https://a.invalid --oidc-audience x "
	for args, want := range map[string]string{
		"--oidc-issuer https://a.invalid":                    "needs --oidc-audience",
		"--oidc-audience x":                                  "need --oidc-issuer",
		issuer + "--grant default=https://a.invalid":         "name one subject",
		issuer + "--grant default=https://a.invalid/#lobby":  "is not an --oidc-issuer",
		issuer + "--oidc-token-file https://b.invalid=token": "is not an --oidc-issuer",
		"--key-scope matches":                                "is not scope=client",
		"--key-scope a=x.crt --key-scope b=x.crt":            "also in the scope",
	} {
		if _, err := parseFlags(strings.Fields(args)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", args, err, want)
		}
	}
}

func TestOnlyThePodsOwnClusterGetsItsToken(t *testing.T) {
	issuers := []string{"https://kubernetes.default.svc.cluster.local", "https://kubernetes.default.svc.invalid", "https://a.invalid"}
	for i, issuer := range (&tokenFlags{issuers: issuers}).config().Issuers {
		if (issuer.TokenFile != "") != (i == 0) {
			t.Errorf("%+v", issuer)
		}
	}
}

func TestCredentialsThatKubectlTakes(t *testing.T) {
	plane := controlplane.Shared(t)
	plane.InstallGameServers(t)
	plane.Kubectl(t, "create", "clusterrolebinding", "forms", "--clusterrole=cluster-admin", "--serviceaccount=allocrouter:forms")
	token, allocctl := plane.ServiceAccountToken(t, "forms"), buildAllocctl(t)
	credential, _ := json.Marshal(map[string]any{
		"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": map[string]string{"token": token},
	})
	for name, user := range map[string]*clientcmdapi.AuthInfo{
		"a token file":  {TokenFile: "token"},
		"impersonation": {Token: plane.AdminToken, Impersonate: "system:serviceaccount:allocrouter:forms"},
		"a program": {Exec: &clientcmdapi.ExecConfig{
			APIVersion: "client.authentication.k8s.io/v1", InteractiveMode: "Never", Command: "/bin/echo", Args: []string{string(credential)},
		}},
		"an auth-provider": {AuthProvider: &clientcmdapi.AuthProviderConfig{
			Name: "oidc", Config: map[string]string{"idp-issuer-url": plane.Config("").Host, "client-id": "kubectl", "id-token": token},
		}},
	} {
		t.Run(name, func(t *testing.T) {
			s, config := newSite(t), plane.Config("")
			s.write("token", []byte(token))
			s.must(clientcmd.WriteToFile(clientcmdapi.Config{
				Clusters:       map[string]*clientcmdapi.Cluster{"test": {Server: config.Host, CertificateAuthorityData: config.CAData}},
				AuthInfos:      map[string]*clientcmdapi.AuthInfo{"test": user},
				Contexts:       map[string]*clientcmdapi.Context{"test": {Cluster: "test", AuthInfo: "test"}},
				CurrentContext: "test",
			}, s.dir+"/kubeconfig"))
			s.start("--kubernetes", "--kubernetes-namespaces=forms", "--local-in-process", "--kubeconfig", "kubeconfig")
			if s.exited.Err() == nil {
				s.awaitReady()
			}
			if out := s.run(allocctl, "orphans", "list", "--kubeconfig", "kubeconfig"); strings.Contains(out, "exit status") {
				t.Error(out)
			}
		})
	}
}
