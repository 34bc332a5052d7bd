package main

import (
	"fmt"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/health/grpc_health_v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/allocatortest"
	"github.com/allocrouter/allocrouter/internal/devtools/controlplane"
	"github.com/allocrouter/allocrouter/internal/pki"
	"github.com/allocrouter/allocrouter/internal/render"
	"github.com/allocrouter/allocrouter/mtls"
	"github.com/allocrouter/allocrouter/policy"
)

// localArgs writes the files for calling home as --local, and returns the flags.
func (s *site) localArgs(home *allocatortest.Cluster, more ...string) []string {
	s.write("local/tls.crt", home.Secret().Certificate)
	s.write("local/tls.key", home.Secret().Key)
	s.write("local/ca.crt", home.Secret().CA)
	return append(more, "--local", home.Endpoints()[0], "--local-tls-dir", "local")
}

// routeTo adds a first-priority policy whose cluster is another server, or this one.
func (s *site) routeTo(peer *site) {
	s.write("policies/peer.yaml", fmt.Appendf(nil, "%s\n---\n%s",
		render.Policy(policy.Policy{
			Name: "peer", Namespace: "default", Weight: 1,
			Endpoints: []string{peer.addresses["grpc-port"]}, TargetNamespace: "default", SecretName: "peer",
		}),
		render.Secret(mtls.Secret{
			Namespace: "default", Name: "peer", Certificate: peer.client.CertPEM, Key: peer.client.KeyPEM, CA: peer.ca.CertPEM,
		})))
	s.until("the policy", func() bool { return strings.Contains(s.get("admin-port", "/status"), `"peer"`) })
}

func TestRouteAll(t *testing.T) {
	home := allocatortest.New(t, "home", allocatortest.WithServers(3))
	eu := allocatortest.New(t, "eu", allocatortest.WithServers(1))
	s := newSite(t, eu)
	s.start(s.localArgs(home, "--route-all")...)
	const fromAgones = `{"multiClusterSetting":{"enabled":false}}`
	s.expect(s.post(fromAgones), `"eu-1"`)

	upstream := newSite(t, allocatortest.New(t, "full")).start()
	upstream.routeTo(s)
	upstream.expect(upstream.post(""), `"home-1"`)
	s.expect(s.post("", "-H", "allocrouter-via: another"), `"home-2"`)

	s.routeTo(s) // as when it watches the policy that hands over to it
	s.expect(s.post(fromAgones), `"home-3"`)
}

func (s *site) awaitReady() {
	s.until("readiness", func() bool { return strings.HasPrefix(s.get("health-port", "/ready"), "200") })
}

func TestAServerWithNoUsableClusterIsNotReady(t *testing.T) {
	eu := allocatortest.New(t, "eu")
	eu.SetDown(true)
	s := newSite(t, eu)
	s.run("mv", "policies/eu-secret.yaml", "secret.yaml")
	health := grpc_health_v1.NewHealthClient(s.start().dial())
	grpcHealth := func() string {
		reply, err := health.Check(t.Context(), &grpc_health_v1.HealthCheckRequest{})
		s.must(err)
		return "[" + reply.GetStatus().String() + "]"
	}
	s.expect(s.get("health-port", "/ready"), "503 no cluster can be used as configured", `cluster "eu": Secret`)
	s.expect(s.get("health-port", "/live"), "200")
	s.expect(s.get("admin-port", "/status"), `"ready": false`, `"notReady": "no cluster can be used`)
	s.expect(s.log(), `"msg":"not ready","error":"no cluster can be used`)
	s.expect(grpcHealth(), "[NOT_SERVING]")

	s.run("mv", "secret.yaml", "policies/eu-secret.yaml")
	s.until("the log line", func() bool { return strings.Contains(s.log(), `"msg":"ready"`) })
	s.expect(s.get("health-port", "/ready"), "200") // although the cluster is down
	s.expect(grpcHealth(), "[SERVING]")

	s.run("rm", "policies/eu-secret.yaml")
	s.until("the fault", func() bool { return strings.Contains(s.get("admin-port", "/status"), `"misconfigured"`) })
	s.expect(s.get("health-port", "/ready"), "200")
}

func TestAnImpossibleLocalIsNotReady(t *testing.T) {
	s := newSite(t)
	args := s.localArgs(allocatortest.New(t, "home"))
	s.write("local/tls.key", s.client.KeyPEM)
	s.launch(args...) // with no policies, there is nothing to wait for
	if s.exitCode() != 1 {
		t.Errorf("exit code %d", s.exitCode())
	}
	s.expect(s.log(), "tls.key does not match")

	s.write("home.yaml", render.Policy(policy.Policy{Name: "home", Namespace: "default", Weight: 1, TargetNamespace: "default"}))
	s.start(append(args, "--policies=home.yaml")...)
	s.expect(s.get("health-port", "/ready"), "503", `cluster "local"`, "tls.key does not match")
}

func TestErrorsAboutLocalNameItsFlags(t *testing.T) {
	home := allocatortest.New(t, "home")
	for want, prepare := range map[string]func(*site) []string{
		"set the expected name with --local-server-name": func(s *site) []string {
			return s.localArgs(home, "--local-server-name=wrong")
		},
		"under --local-tls-dir": func(s *site) []string {
			args := s.localArgs(home)
			s.write("local/ca.crt", s.ca.CertPEM)
			return args
		},
	} {
		s := newSite(t)
		answer := s.start(prepare(s)...).post("")
		s.until("the log line", func() bool { return strings.Contains(s.log(), "call failed") })
		for _, text := range []string{answer, s.log(), s.get("admin-port", "/status")} {
			s.expect(text, want)
			if strings.Contains(text, "annotat") || strings.Contains(text, "serverCa") {
				t.Errorf("it speaks of a policy:\n%s", text)
			}
		}
	}
}

func (s *site) clientOf(cluster *allocatortest.Cluster) allocationpb.AllocationServiceClient {
	secret := cluster.Secret()
	id, err := pki.Load(secret.Certificate, secret.Key)
	s.must(err)
	config, err := mtls.ClientConfig{Certificate: id.TLS, CA: secret.CA}.TLS()
	s.must(err)
	conn, err := grpc.NewClient(cluster.Endpoints()[0], grpc.WithTransportCredentials(credentials.NewTLS(config)))
	s.must(err)
	s.Cleanup(func() { conn.Close() })
	return allocationpb.NewAllocationServiceClient(conn)
}

func TestLocalKubernetes(t *testing.T) {
	plane := controlplane.Shared(t)
	home := allocatortest.New(t, "home", allocatortest.WithServers(1))
	s := newSite(t)
	plane.ServeAllocations(t, s.clientOf(home))
	s.writeKubeconfig(plane)

	s.start("--local-kubernetes", "--kubeconfig", "kubeconfig")
	s.expect(s.get("health-port", "/ready"), "503", "grant create on gameserverallocations")
	plane.Kubectl(t, "apply", "-f", plane.Deploy+"/local-kubernetes/component/rbac.yaml")
	s.awaitReady()
	s.expect(s.post(""), " 200", `"home-1"`, `"source":"local"`)
	s.expect(s.post(""), " 429")
}

// writeKubeconfig writes one for the service account of our manifests.
func (s *site) writeKubeconfig(plane *controlplane.Cluster) {
	config := plane.Config(plane.ServiceAccountToken(s, "allocrouter"))
	cluster := &clientcmdapi.Cluster{
		Server: config.Host, CertificateAuthority: config.CAFile, CertificateAuthorityData: config.CAData, InsecureSkipTLSVerify: config.Insecure,
	}
	s.must(clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{"test": cluster},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{"test": {Token: config.BearerToken}},
		Contexts:       map[string]*clientcmdapi.Context{"test": {Cluster: "test", AuthInfo: "test"}},
		CurrentContext: "test",
	}, s.dir+"/kubeconfig"))
}
