package kube_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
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

const (
	deploy = "../../examples/allocator-server/deploy"
	// patience only ends a test that has already failed.
	patience = time.Minute
)

// controlPlane is a real etcd and kube-apiserver, on loopback, that all the tests share.
type controlPlane struct {
	dir, address, etcdURL, token string
	ca                           []byte
	etcd, apiServer              *process
}

type process struct {
	*exec.Cmd
	running context.Context
}

var (
	shared      controlPlane
	startShared = sync.OnceValue(shared.start)
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(suite{m}) }

// suite stops the control plane before the search for leaks.
type suite struct{ *testing.M }

func (s suite) Run() int {
	code := s.M.Run()
	stop(shared.apiServer)
	stop(shared.etcd)
	_ = os.RemoveAll(shared.dir)
	return code
}

// cluster returns the control plane, with the resource definition installed.
func cluster(t *testing.T) *controlPlane {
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

func (c *controlPlane) start() (err error) {
	if c.dir, err = os.MkdirTemp("", "controlplane"); err != nil {
		return err
	}
	ca := pki.MustIssue(nil, pki.Spec{Name: "cluster"})
	server := pki.MustIssue(ca, pki.Spec{Usage: pki.Server, Name: "apiserver", Hosts: []string{"127.0.0.1"}})
	c.ca, c.token, c.address, c.etcdURL = ca.CertPEM, rand.Text(), freeAddress(), "http://"+freeAddress()
	for name, data := range map[string][]byte{
		"ca.crt": ca.CertPEM, "tls.crt": server.CertPEM, "tls.key": server.KeyPEM, "kubeconfig": nil,
		"tokens.csv": []byte(c.token + ",admin,admin,system:masters\n"),
		"audit.yaml": []byte("apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: [{level: Metadata, resources: [{resources: [secrets]}]}]"),
	} {
		if err := os.WriteFile(filepath.Join(c.dir, name), data, 0o600); err != nil {
			return err
		}
	}
	peers := "http://" + freeAddress()
	if c.etcd, err = c.run("etcd", "--data-dir=etcd", "--listen-client-urls="+c.etcdURL, "--advertise-client-urls="+c.etcdURL,
		"--listen-peer-urls="+peers, "--initial-advertise-peer-urls="+peers, "--initial-cluster=default="+peers); err != nil {
		return err
	}
	if err := c.startAPIServer(); err != nil {
		return err
	}
	return c.installDefinition()
}

func (c *controlPlane) startAPIServer() (err error) {
	host, port, _ := net.SplitHostPort(c.address)
	if c.apiServer, err = c.run("kube-apiserver", "--etcd-servers="+c.etcdURL, "--bind-address="+host, "--secure-port="+port,
		"--advertise-address="+host, "--endpoint-reconciler-type=none", "--service-cluster-ip-range=127.1.0.0/24",
		"--tls-cert-file=tls.crt", "--tls-private-key-file=tls.key", "--token-auth-file=tokens.csv", "--authorization-mode=RBAC",
		"--service-account-issuer=test", "--service-account-key-file=tls.crt", "--service-account-signing-key-file=tls.key",
		"--audit-policy-file=audit.yaml", "--audit-log-path=audit.log"); err != nil {
		return err
	}
	if err := c.await("/readyz", http.StatusOK); err != nil {
		log, _ := os.ReadFile(filepath.Join(c.dir, "kube-apiserver.log"))
		return fmt.Errorf("%w\n%s", err, log[max(0, len(log)-4000):])
	}
	return nil
}

const allPolicies = "/apis/multicluster.agones.dev/v1/gameserverallocationpolicies"

func (c *controlPlane) installDefinition() error {
	if _, err := c.try(nil, "apply", "-k", deploy+"/crd"); err != nil {
		return err
	}
	return c.await(allPolicies, http.StatusOK)
}

func (c *controlPlane) run(program string, args ...string) (*process, error) {
	log, err := os.Create(filepath.Join(c.dir, program+".log"))
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = c.dir, log, log
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	running, exited := context.WithCancel(context.Background())
	go func() {
		_ = cmd.Wait()
		exited()
	}()
	return &process{cmd, running}, nil
}

func stop(p *process) {
	if p != nil {
		_ = p.Process.Kill()
		<-p.running.Done()
	}
}

// await asks for path until it has the status.
func (c *controlPlane) await(path string, status int) error {
	config := c.config(c.token)
	config.NextProtos = []string{"http/1.1"} // so that request.Close leaves no connection behind
	client, err := rest.HTTPClientFor(config)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(c.apiServer.running, patience)
	defer cancel()
	for retry := time.Tick(100 * time.Millisecond); ctx.Err() == nil; <-retry {
		request, _ := http.NewRequestWithContext(ctx, http.MethodGet, config.Host+path, nil)
		request.Close = true
		if response, err := client.Do(request); err == nil && response.Body.Close() == nil && response.StatusCode == status {
			return nil
		}
	}
	return fmt.Errorf("%s never answered %d", path, status)
}

func (c *controlPlane) config(token string) *rest.Config {
	return &rest.Config{Host: "https://" + c.address, BearerToken: token, TLSClientConfig: rest.TLSClientConfig{CAData: c.ca}}
}

func (c *controlPlane) try(input []byte, args ...string) (string, error) {
	cmd := exec.Command("kubectl", append([]string{
		"--kubeconfig=" + c.dir + "/kubeconfig", "--cache-dir=" + c.dir + "/cache", "--server=https://" + c.address,
		"--certificate-authority=" + c.dir + "/ca.crt", "--token=" + c.token,
	}, args...)...)
	cmd.Stdin = bytes.NewReader(input)
	out, err := cmd.Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		err = fmt.Errorf("kubectl %s: %s", strings.Join(args, " "), exit.Stderr)
	}
	return strings.TrimSpace(string(out)), err
}

func (c *controlPlane) kubectl(t *testing.T, args ...string) string {
	t.Helper()
	out, err := c.try(nil, args...)
	must(t, err)
	return out
}

func (c *controlPlane) apply(t *testing.T, manifests ...[]byte) {
	t.Helper()
	_, err := c.try(bytes.Join(manifests, nil), "apply", "-f", "-")
	must(t, err)
}

// namespace makes one that no other test uses.
func (c *controlPlane) namespace(t *testing.T, prefix string) string {
	t.Helper()
	name := prefix + "-" + strings.ToLower(rand.Text()[:8])
	c.kubectl(t, "create", "namespace", name)
	return name
}

func freeAddress() string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		panic(err)
	}
	defer listener.Close()
	return listener.Addr().String()
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
