// Package controlplane runs a real etcd and kube-apiserver on loopback, for
// tests. The tests of one package share one of each.
package controlplane

import (
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"
	"k8s.io/client-go/rest"

	"github.com/allocrouter/allocrouter/internal/pki"
)

// Timeout only ends a test that has already failed.
const Timeout = 3 * time.Minute

// PoliciesPath is where the API server lists the policies of all namespaces.
const PoliciesPath = "/apis/multicluster.agones.dev/v1/gameserverallocationpolicies"

const auditPolicy = "apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: [{level: Metadata, resources: [{resources: [secrets]}]}]"

// Cluster is a running control plane. It has no nodes and no controllers.
type Cluster struct {
	// AdminToken is the bearer token of a user who may do anything.
	AdminToken string
	// Deploy is the folder of the manifests that we ship.
	Deploy string

	dir, address, etcdURL string
	ca                    []byte
	etcd, apiServer       *process
}

var (
	shared      Cluster
	startShared = sync.OnceValue(shared.start)
)

// Main is a TestMain that stops the control plane and then looks for leaked goroutines.
func Main(m *testing.M) { goleak.VerifyTestMain(suite{m}) }

type suite struct{ *testing.M }

func (s suite) Run() int {
	defer Stop()
	return s.M.Run()
}

// Stop ends the control plane, if it was started. A TestMain that is not Main must call it.
func Stop() {
	shared.apiServer.stop()
	shared.etcd.stop()
	_ = os.RemoveAll(shared.dir)
}

// Shared returns the control plane, with the policies' resource definition
// installed. It skips the test if a program is missing.
func Shared(t testing.TB) *Cluster {
	t.Helper()
	for _, program := range []string{"etcd", "kube-apiserver", "kubectl"} {
		if _, err := exec.LookPath(program); err != nil {
			t.Skipf("%s is not on PATH; conda-forge has the programs as kubernetes-server, kubernetes-client and etcd", program)
		}
	}
	if err := startShared(); err != nil {
		t.Fatal(err)
	}
	return &shared
}

func (c *Cluster) start() error {
	module, err := exec.Command("go", "env", "GOMOD").Output()
	if err != nil {
		return fmt.Errorf("finding the module: %w", err)
	}
	c.Deploy = filepath.Join(filepath.Dir(strings.TrimSpace(string(module))), "examples", "allocator-server", "deploy")
	c.AdminToken = rand.Text()
	c.address = freeAddress()
	c.etcdURL = "http://" + freeAddress()
	if err := c.writeFiles(); err != nil {
		return err
	}
	if err := c.startEtcd(); err != nil {
		return err
	}
	if err := c.StartAPIServer(); err != nil {
		return err
	}
	return c.InstallPolicyDefinition()
}

func (c *Cluster) writeFiles() (err error) {
	c.dir, err = os.MkdirTemp("", "controlplane")
	if err != nil {
		return err
	}
	ca := pki.MustIssue(nil, pki.Spec{Name: "cluster"})
	server := pki.MustIssue(ca, pki.Spec{Usage: pki.Server, Name: "apiserver", Hosts: []string{"127.0.0.1"}})
	c.ca = ca.CertPEM
	files := map[string][]byte{
		"ca.crt":     ca.CertPEM,
		"tls.crt":    server.CertPEM,
		"tls.key":    server.KeyPEM,
		"kubeconfig": nil,
		"tokens.csv": []byte(c.AdminToken + ",admin,admin,system:masters\n"),
		"audit.yaml": []byte(auditPolicy),
	}
	for name, data := range files {
		if err := os.WriteFile(filepath.Join(c.dir, name), data, 0o600); err != nil {
			return err
		}
	}
	return nil
}

func (c *Cluster) startEtcd() (err error) {
	peers := "http://" + freeAddress()
	c.etcd, err = startProcess(c.dir, "etcd", "--data-dir=etcd",
		"--listen-client-urls="+c.etcdURL, "--advertise-client-urls="+c.etcdURL,
		"--listen-peer-urls="+peers, "--initial-advertise-peer-urls="+peers, "--initial-cluster=default="+peers)
	return err
}

// StartAPIServer starts the API server again after StopAPIServer, and waits until it is ready.
func (c *Cluster) StartAPIServer() (err error) {
	host, port, _ := net.SplitHostPort(c.address)
	c.apiServer, err = startProcess(c.dir, "kube-apiserver", "--etcd-servers="+c.etcdURL,
		"--bind-address="+host, "--secure-port="+port, "--advertise-address="+host,
		"--endpoint-reconciler-type=none", "--service-cluster-ip-range=127.1.0.0/24",
		"--tls-cert-file=tls.crt", "--tls-private-key-file=tls.key", "--token-auth-file=tokens.csv", "--authorization-mode=RBAC",
		"--service-account-issuer=https://"+c.address, "--service-account-key-file=tls.crt", "--service-account-signing-key-file=tls.key",
		"--audit-policy-file=audit.yaml", "--audit-log-path=audit.log")
	if err != nil {
		return err
	}
	if err := c.Await("/readyz", http.StatusOK); err != nil {
		log, _ := os.ReadFile(filepath.Join(c.dir, "kube-apiserver.log"))
		return fmt.Errorf("%w\n%s", err, log[max(0, len(log)-4000):])
	}
	return nil
}

// StopAPIServer kills the API server. What is stored stays.
func (c *Cluster) StopAPIServer() { c.apiServer.stop() }

// InstallPolicyDefinition applies deploy/crd, and waits until it is served.
func (c *Cluster) InstallPolicyDefinition() error {
	if _, err := c.TryKubectl(nil, "apply", "-k", filepath.Join(c.Deploy, "crd")); err != nil {
		return err
	}
	return c.Await(PoliciesPath, http.StatusOK)
}

// AuditLog returns the path of the log of requests for Secrets, one JSON event a line.
func (c *Cluster) AuditLog() string { return filepath.Join(c.dir, "audit.log") }

// Config returns a new client configuration with the bearer token.
func (c *Cluster) Config(token string) *rest.Config {
	return &rest.Config{Host: "https://" + c.address, BearerToken: token, TLSClientConfig: rest.TLSClientConfig{CAData: c.ca}}
}

// Await asks for path until it has the status.
func (c *Cluster) Await(path string, status int) error {
	config := c.Config(c.AdminToken)
	config.NextProtos = []string{"http/1.1"} // so that request.Close leaves no connection behind
	client, err := rest.HTTPClientFor(config)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(c.apiServer.running, Timeout)
	defer cancel()
	for retry := time.Tick(100 * time.Millisecond); ctx.Err() == nil; <-retry {
		if statusOf(ctx, client, config.Host+path) == status {
			return nil
		}
	}
	return fmt.Errorf("%s never answered %d", path, status)
}

// statusOf returns 0 if there is no answer.
func statusOf(ctx context.Context, client *http.Client, url string) int {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return 0
	}
	request.Close = true
	response, err := client.Do(request)
	if err != nil {
		return 0
	}
	defer response.Body.Close()
	return response.StatusCode
}

func freeAddress() string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		panic(err)
	}
	defer listener.Close()
	return listener.Addr().String()
}
