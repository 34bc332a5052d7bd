//go:build unix

package main

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"
)

// step is a command of the guide, and what the guide says that it prints.
type step struct{ command, output string }

func steps(guide string) (all []step) {
	for _, block := range regexp.MustCompile("(?s)```console(\n.*?)\n```").FindAllStringSubmatch(guide, -1) {
		for _, text := range strings.Split(strings.ReplaceAll(block[1], "\\\n", ""), "\n$ ")[1:] {
			command, output, _ := strings.Cut(text, "\n")
			all = append(all, step{command, output})
		}
	}
	return all
}

var varying = regexp.MustCompile(`\b\d{5}\b|[\d.]+[µm]?s\b`) // free ports and durations

// printedBy reports whether the step's output, in which "..." is anything, is got.
func (s step) printedBy(got []byte) bool {
	pattern := strings.ReplaceAll(regexp.QuoteMeta(varying.ReplaceAllString(s.output, "N")), `\.\.\.`, ".*")
	return regexp.MustCompile(`(?s)^` + pattern + `\s*$`).Match(varying.ReplaceAll(got, []byte("N")))
}

func freePorts(t *testing.T, n int) (ports []string) {
	t.Helper()
	for range n {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		defer listener.Close()
		_, port, _ := net.SplitHostPort(listener.Addr().String())
		ports = append(ports, port)
	}
	return ports
}

// buildPrograms returns a folder with both.
func buildPrograms(t *testing.T) string {
	t.Helper()
	if _, err := exec.LookPath("curl"); err != nil || testing.Short() {
		t.Skip("it needs curl, and builds two binaries")
	}
	bin := t.TempDir()
	if out, err := exec.Command("go", "build", "-ldflags=-s", "-o", bin, ".", "../allocator-server").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return bin
}

func environment(bin string, ports []string) []string {
	return []string{"PATH=" + bin + ":" + os.Getenv("PATH"), "GRPC_PORT=" + ports[0], "HTTP_PORT=" + ports[0], "HEALTH_PORT=" + ports[1]}
}

// stopDetached ends the fake that printed its process id, if one did, when the test ends.
func stopDetached(t *testing.T, dir string, printed []byte) {
	pid := regexp.MustCompile(`you run: kill (\d+)`).FindSubmatch(printed)
	if pid == nil {
		return
	}
	t.Cleanup(func() {
		const script = `kill "$0"; for i in $(seq 200); do test -e fake.yaml || exit 0; sleep 0.1; done; exit 1`
		cmd := exec.Command("sh", "-c", script, string(pid[1]))
		cmd.Dir = dir
		if err := cmd.Run(); err != nil {
			t.Errorf("the fake left its file: %v", err)
		}
	})
}

// TestGettingStarted types the guide's commands, with the installed binaries, in an empty folder.
func TestGettingStarted(t *testing.T) {
	guide, err := os.ReadFile("../../docs/getting-started.md")
	if err != nil {
		t.Fatal(err)
	}
	home := t.TempDir()
	ports := freePorts(t, 3)
	env := environment(buildPrograms(t), ports)
	all := steps(strings.NewReplacer(":8443", ":"+ports[0], ":8080", ":"+ports[1], ":8444", ":"+ports[2]).Replace(string(guide)))
	if len(all) == 0 {
		t.Fatal("the guide has no commands")
	}
	for _, s := range all {
		if name, _, assigns := strings.Cut(s.command, "="); assigns && !strings.Contains(name, " ") {
			env = append(env, s.command)
		} else if !strings.HasPrefix(s.command, "sleep ") { // a check is repeated instead
			s.run(t, home, env)
		}
	}
}

func (s step) run(t *testing.T, home string, env []string) {
	t.Helper()
	line, background := strings.CutSuffix(s.command, " &")
	log := filepath.Join(t.TempDir(), "output")
	start := func() *exec.Cmd {
		cmd := exec.Command("sh", "-c", `exec >"$0" 2>&1; exec `+line, log)
		cmd.Dir = home
		cmd.Env = env
		if err := cmd.Start(); err != nil {
			t.Fatal(err)
		}
		return cmd
	}
	cmd := start()
	if background {
		t.Cleanup(func() {
			_ = cmd.Process.Signal(syscall.SIGTERM)
			if err := cmd.Wait(); err != nil {
				t.Errorf("%s: %v", line, err)
			}
		})
	} else {
		_ = cmd.Wait() // some are meant to fail
		printed, _ := os.ReadFile(log)
		stopDetached(t, home, printed)
	}
	repeatable := strings.HasPrefix(line, "allocctl check")
	for deadline := time.Now().Add(20 * time.Second); ; time.Sleep(100 * time.Millisecond) {
		got, _ := os.ReadFile(log)
		switch {
		case s.printedBy(got):
			return
		case !background && !repeatable, time.Now().After(deadline):
			t.Fatalf("$ %s\n%s\nThe guide says:\n%s", line, got, s.output)
		case repeatable:
			_ = start().Wait()
		}
	}
}
