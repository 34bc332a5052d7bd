package main

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/allocatortest"
	"github.com/allocrouter/allocrouter/internal/certs"
	"github.com/allocrouter/allocrouter/internal/devtools/controlplane"
	"github.com/allocrouter/allocrouter/internal/pki"
	"github.com/allocrouter/allocrouter/internal/render"
)

// patience only ends a test that has already failed.
const patience = time.Minute

const testVersion = "v1.2.3-test"

var binary string

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "allocator-server")
	if err != nil {
		panic(err)
	}
	binary = filepath.Join(dir, "allocator-server")
	stamp := "-X github.com/allocrouter/allocrouter/examples/internal/version.stamped=" + testVersion
	args := []string{"build", "-buildvcs=false", "-ldflags", stamp, "-o", binary}
	if info, _ := debug.ReadBuildInfo(); slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		args = append(args, "-race")
	}
	if out, err := exec.Command("go", args...).CombinedOutput(); err != nil {
		panic(string(out))
	}
	goleak.VerifyTestMain(suite{m}, goleak.Cleanup(func(code int) {
		_ = os.RemoveAll(dir)
		os.Exit(code)
	}))
}

// suite stops the control plane before the search for leaked goroutines.
type suite struct{ *testing.M }

func (s suite) Run() int {
	defer controlplane.Stop()
	return s.M.Run()
}

// site is a server's files and, once it is started, its process.
type site struct {
	testing.TB
	dir        string
	ca, client *pki.Identity
	env        []string
	wrapper    []string // a command to run the server under
	process    *exec.Cmd
	exited     context.Context
	stop       func()            // once, since a second signal would kill it
	addresses  map[string]string // by flag
}

// newSite routes to the clusters, each at a priority of its own.
func newSite(t testing.TB, clusters ...*allocatortest.Cluster) *site {
	s := &site{TB: t, dir: t.TempDir(), ca: pki.MustIssue(nil, pki.Spec{Name: "studio"}), addresses: map[string]string{}}
	s.client = pki.MustIssue(s.ca, pki.Spec{Usage: pki.Client, Name: "matchmaker"})
	s.writePair("tls", pki.MustIssue(s.ca, pki.Spec{Usage: pki.Server, Name: "router", Hosts: []string{"127.0.0.1"}}))
	s.writePair("client", s.client)
	s.write("client/ca.crt", s.ca.CertPEM)
	s.write("client-ca/studio.crt", s.ca.CertPEM)
	for i, cluster := range clusters {
		s.write("policies/"+cluster.Name()+".yaml", render.Policy(cluster.Policy(int32(i), 100)))
		s.write("policies/"+cluster.Name()+"-secret.yaml", render.Secret(cluster.Secret()))
	}
	s.env = []string{
		"BIND=127.0.0.1", "GRPC_PORT=0", "HTTP_PORT=0", "HEALTH_PORT=0", "ADMIN_PORT=0",
		"TLS_DIR=tls", "CLIENT_CA_DIR=client-ca", "GORACE=atexit_sleep_ms=0",
	}
	if len(clusters) > 0 {
		s.env = append(s.env, "POLICIES=policies")
	}
	return s
}

func (s *site) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s *site) write(name string, data []byte) {
	s.must(os.MkdirAll(filepath.Dir(filepath.Join(s.dir, name)), 0o700))
	s.must(os.WriteFile(filepath.Join(s.dir, name), data, 0o600))
}

func (s *site) writePair(dir string, id *pki.Identity) {
	s.write(dir+"/tls.crt", id.CertPEM)
	s.write(dir+"/tls.key", id.KeyPEM)
}

func (s *site) launch(args ...string) {
	log, err := os.Create(filepath.Join(s.dir, "log"))
	s.must(err)
	defer log.Close()
	command := slices.Concat(s.wrapper, []string{binary}, args)
	process := exec.Command(command[0], command[1:]...)
	process.Dir = s.dir
	process.Env = s.env
	process.Stdout = log
	process.Stderr = log
	s.must(process.Start())
	exited, done := context.WithCancel(context.Background())
	s.process = process
	s.exited = exited
	s.stop = sync.OnceFunc(func() { _ = process.Process.Signal(syscall.SIGTERM) })
	go func() {
		_ = process.Wait()
		done()
	}()
}

// start runs the server until the test ends, and then expects a clean exit.
func (s *site) start(args ...string) *site {
	s.launch(args...)
	s.Cleanup(func() {
		s.stop()
		if s.exitCode() != 0 || s.Failed() {
			s.Errorf("the server exited with %d:\n%s", s.exitCode(), s.log())
		}
	})
	s.until("the start", func() bool {
		log := s.log()
		return strings.Contains(log, `"msg":"ready"`) || strings.Contains(log, `"msg":"not ready"`) || s.exited.Err() != nil
	})
	for line := range strings.Lines(s.log()) {
		var entry struct{ Msg, Flag, Address string }
		s.must(json.Unmarshal([]byte(line), &entry))
		if entry.Msg == "listening" {
			s.addresses[entry.Flag] = entry.Address
		}
	}
	return s
}

func (s *site) exitCode() int {
	select {
	case <-s.exited.Done():
	case <-time.After(patience):
		_ = s.process.Process.Kill()
		<-s.exited.Done()
	}
	return s.process.ProcessState.ExitCode()
}

func (s *site) log() string {
	log, err := os.ReadFile(filepath.Join(s.dir, "log"))
	s.must(err)
	return string(log)
}

func (s *site) until(what string, done func() bool) {
	s.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			s.Fatalf("gave up waiting for %s", what)
		}
	}
}

func (s *site) expect(text string, parts ...string) {
	s.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			s.Errorf("%q is not in:\n%s", part, text)
		}
	}
}

// get asks a plain-HTTP port, and returns the status and the body.
func (s *site) get(flag, path string) string {
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	reply, err := client.Get("http://" + s.addresses[flag] + path)
	s.must(err)
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	s.must(err)
	return fmt.Sprintf("%d %s", reply.StatusCode, body)
}

func (s *site) tls() *tls.Config {
	roots, err := certs.Parse(s.ca.CertPEM)
	s.must(err)
	return &tls.Config{RootCAs: certs.Pool(roots), Certificates: []tls.Certificate{*s.client.TLS}}
}

func (s *site) dial() *grpc.ClientConn {
	conn, err := grpc.NewClient(s.addresses["grpc-port"], grpc.WithTransportCredentials(credentials.NewTLS(s.tls())))
	s.must(err)
	s.Cleanup(func() { conn.Close() })
	return conn
}

func (s *site) allocate(conn *grpc.ClientConn) (*allocationpb.AllocationResponse, error) {
	return allocationpb.NewAllocationServiceClient(conn).Allocate(s.Context(), &allocationpb.AllocationRequest{})
}

// need finds a program, or skips the test and says how to get it.
func need(t testing.TB, program, how string) string {
	t.Helper()
	path, err := exec.LookPath(program)
	if err != nil {
		t.Skipf("%s is not on PATH; %s", program, how)
	}
	return path
}

// run returns a program's output. Whether it failed shows in that.
func (s *site) run(program string, args ...string) string {
	ctx, cancel := context.WithTimeout(s.Context(), patience)
	defer cancel()
	command := exec.CommandContext(ctx, program, args...)
	command.Dir = s.dir
	command.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + s.dir}
	out, err := command.CombinedOutput()
	if err != nil {
		out = fmt.Appendf(out, "\n%v", err)
	}
	return string(bytes.ReplaceAll(out, []byte("\r"), nil))
}

func (s *site) curl(path string, args ...string) string {
	args = append(args, "-sSi", "--cacert", "client/ca.crt", "--cert", "client/tls.crt", "--key", "client/tls.key")
	return s.run(need(s.TB, "curl", "apt install curl"), append(args, "https://"+s.addresses["http-port"]+path)...)
}

func (s *site) post(body string, args ...string) string {
	return s.curl("/gameserverallocation", append(args, "--data-binary", body)...)
}
