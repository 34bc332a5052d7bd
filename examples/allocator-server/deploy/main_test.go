// These tests install the chart on a real API server, run the programs as its
// pods would, and watch them with a real Prometheus.
package deploy_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/allocrouter/allocrouter/internal/devtools/controlplane"
)

// programs is the folder that stands for the image.
var programs string

func TestMain(m *testing.M) { goleak.VerifyTestMain(suite{m}) }

type suite struct{ *testing.M }

func (s suite) Run() int {
	dir, err := os.MkdirTemp("", "programs")
	if err != nil {
		panic(err)
	}
	programs = dir
	defer os.RemoveAll(dir)
	defer controlplane.Stop()
	return s.M.Run()
}

var buildPrograms = sync.OnceValue(func() error { return build(".", programs, "..", "../../allocctl") })

// build compiles packages of the module in dir, into the folder out.
func build(dir, out string, packages ...string) error {
	// Linking without debug information is quicker.
	args := []string{"build", "-C", dir, "-buildvcs=false", "-ldflags=-s", "-o", out}
	info, _ := debug.ReadBuildInfo()
	if slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		args = append(args, "-race") // the packages are then already compiled
	}
	_, err := output(exec.Command("go", append(args, packages...)...))
	return err
}

// program returns the path of allocator-server or allocctl.
func program(t *testing.T, name string) string {
	t.Helper()
	must(t, buildPrograms())
	return filepath.Join(programs, name)
}

func need(t *testing.T, name, how string) {
	t.Helper()
	if _, err := exec.LookPath(name); err != nil {
		t.Skipf("%s is not on PATH; %s", name, how)
	}
}

// output returns the command's standard output. An error has both streams.
func output(cmd *exec.Cmd) (string, error) {
	out, err := cmd.Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		err = fmt.Errorf("%s: %w\n%s%s", filepath.Base(cmd.Path), err, out, exit.Stderr)
	}
	return string(out), err
}

// process runs until its test ends.
type process struct {
	cmd     *exec.Cmd
	logPath string
	running context.Context
}

func start(t *testing.T, cmd *exec.Cmd) *process {
	t.Helper()
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	must(t, err)
	defer log.Close()
	cmd.Stdout = log
	cmd.Stderr = log
	must(t, cmd.Start())
	running, exited := context.WithCancel(context.Background())
	go func() {
		_ = cmd.Wait()
		exited()
	}()
	p := &process{cmd: cmd, logPath: log.Name(), running: running}
	t.Cleanup(func() {
		p.kill()
		if t.Failed() {
			t.Logf("%s wrote:\n%s", cmd, p.log())
		}
	})
	return p
}

func (p *process) kill() {
	_ = p.cmd.Process.Kill()
	<-p.running.Done()
}

func (p *process) log() string {
	log, _ := os.ReadFile(p.logPath)
	return string(log)
}

// until waits for a condition, and fails if the process ends first.
func (p *process) until(t *testing.T, what string, done func() bool) {
	t.Helper()
	ctx, cancel := context.WithTimeout(p.running, controlplane.Timeout)
	defer cancel()
	for retry := time.Tick(50 * time.Millisecond); !done(); <-retry {
		if ctx.Err() != nil {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

// Ports are chosen seconds before a program binds them. They are below those
// that the system hands out, so that no other test is given one meanwhile.
var (
	firstPort  = 10_000 + rand.IntN(20_000)
	portsTried atomic.Int32
)

// freePorts returns n that it has not returned before.
func freePorts(t *testing.T, n int) (ports []int) {
	for len(ports) < n {
		port := firstPort + int(portsTried.Add(1))
		listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port))
		if errors.Is(err, syscall.EADDRINUSE) {
			continue
		}
		must(t, err)
		must(t, listener.Close())
		ports = append(ports, port)
	}
	return ports
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	must(t, err)
	return string(data)
}

// write replaces the file at once, as the kubelet does, and returns its path.
func write(t *testing.T, path string, parts ...[]byte) string {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(path), 0o700))
	must(t, os.WriteFile(path+".new", bytes.Join(parts, nil), 0o600))
	must(t, os.Rename(path+".new", path))
	return path
}

func wantText(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is not in:\n%s", part, text)
		}
	}
}

func wantError(t *testing.T, err error, part string) {
	t.Helper()
	if err == nil {
		t.Fatalf("there is no error, want %q", part)
	}
	wantText(t, err.Error(), part)
}
