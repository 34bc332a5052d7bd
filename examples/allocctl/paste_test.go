//go:build unix

package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// blocks returns the commands of each shell block in a page, as they would be pasted.
func blocks(t *testing.T, path string) (scripts []string) {
	t.Helper()
	page, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	for _, block := range regexp.MustCompile("(?s)```(sh|console)\n(.*?)```").FindAllStringSubmatch(string(page), -1) {
		script := strings.ReplaceAll(block[2], "\\\n", "")
		if block[1] == "console" {
			script = ""
			for _, s := range steps(block[0]) {
				script += s.command + "\n"
			}
		}
		scripts = append(scripts, script)
	}
	return scripts
}

func TestNoBlockRacesWithItself(t *testing.T) {
	pages, _ := filepath.Glob("../../docs/*.md")
	if len(pages) == 0 {
		t.Fatal("there are no pages")
	}
	// What follows a command in the background must wait for it, or be set apart as something else.
	afterBackground := regexp.MustCompile(`(?m) &\n(?:\w+=\S*\n)*(.+)`)
	for _, page := range append(pages, "../../README.md") {
		for _, script := range blocks(t, page) {
			if out, err := exec.Command("bash", "-n", "-c", script).CombinedOutput(); err != nil {
				t.Errorf("%s: %s\n%s", page, out, script)
			}
			for _, next := range afterBackground.FindAllStringSubmatch(script, -1) {
				if !strings.Contains(next[1], "--retry-connrefused") {
					t.Errorf("%s: %q does not wait for the command before it", page, next[1])
				}
			}
		}
	}
}

// TestPasting runs blocks with no pause between their commands, and each must succeed.
func TestPasting(t *testing.T) {
	bin := buildPrograms(t)
	guide := blocks(t, "../../docs/getting-started.md")
	fake, certificates := guide[1], "allocctl certs init --host localhost\nallocctl certs client matchmaker\n"
	for name, script := range map[string]string{
		"getting started": strings.Join(guide[1:4], ""),
		"server":          fake + certificates + blocks(t, "../../docs/server.md")[0],
		"certificates":    strings.Join(blocks(t, "../../docs/certificates.md"), ""),
	} {
		t.Run(name, func(t *testing.T) {
			ports := freePorts(t, 3)
			script = strings.NewReplacer(":8443", ":"+ports[0], ":8080", ":"+ports[1], "9090", ports[2]).Replace(script)
			script = regexp.MustCompile(`(?m)^(kubectl|grpcurl) .*`).ReplaceAllString(script, "") // this test has neither
			cmd := exec.Command("bash", "-euc", "exec 2>&1; trap 'jobs -p | xargs kill || true; wait' EXIT\n"+script)
			cmd.Dir = t.TempDir()
			cmd.Env = environment(bin, ports)
			out, err := cmd.Output()
			stopDetached(t, cmd.Dir, out)
			if err != nil {
				t.Errorf("%v\n%s\n%s", err, script, out)
			}
		})
	}

	cmd := exec.Command(filepath.Join(bin, "allocctl"), "fake", "--detach", "--clusters=eu,eu")
	cmd.Dir = t.TempDir()
	if out, err := cmd.CombinedOutput(); err == nil || string(out) != "allocctl: --clusters names \"eu\" twice\n" {
		t.Errorf("a detached fake that cannot start gives %v: %s", err, out)
	}
}
