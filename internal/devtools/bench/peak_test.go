package main

import (
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/allocrouter/allocrouter/allocator/allocatortest"
)

// followSize grows the cluster to each size that appears in the file, until the test ends.
func followSize(t *testing.T, cluster *allocatortest.Cluster, file string) {
	done := make(chan struct{})
	t.Cleanup(func() { <-done })
	go func() {
		defer close(done)
		for t.Context().Err() == nil {
			content, _ := os.ReadFile(file)
			size, _ := strconv.Atoi(string(content))
			missing := size - len(cluster.Servers())
			cluster.AddServers(max(missing, 0), allocatortest.GameServer{Labels: map[string]string{"agones.dev/fleet": "arena"}})
			pause(t.Context(), time.Millisecond)
		}
	}()
}

func TestAPeakEndsWhenEveryMatchHasAServer(t *testing.T) {
	for _, route := range []string{"router", "loop"} {
		t.Run(route, func(t *testing.T) {
			t.Parallel()
			cluster := allocatortest.New(t, "eu", allocatortest.WithServers(0))
			size := filepath.Join(t.TempDir(), "size")
			followSize(t, cluster, size)
			args := strings.Fields("-matches 8 -few 2 -arrival 10ms -dry 50ms -gap 10ms")
			args = append(args, "-route", route, "-grow", "printf $SERVERS >"+size)
			var out strings.Builder
			if err := parsePeak(append(args, clusterArgs(t, cluster)...)).run(t.Context(), &out); err != nil {
				t.Fatal(err)
			}
			if got := len(cluster.Allocated()); got != 8 {
				t.Errorf("%d servers were taken, want 8", got)
			}
			requests := `sent to the endpoint +` + strconv.Itoa(cluster.Calls()) + `\n`
			if !regexp.MustCompile(requests).MatchString(out.String()) {
				t.Errorf("nothing matches %s in:\n%s", requests, &out)
			}
		})
	}
}

func TestAPeakCountsTheOldestThatWereServedFirst(t *testing.T) {
	start := time.Now()
	var matches []match
	for _, second := range []time.Duration{2, 9, 1, 3, 8} {
		matches = append(matches, match{arrived: start, served: start.Add(second * time.Second)})
	}
	var out strings.Builder
	if err := (peak{few: 3}).print(&out, matches, 5, start.Add(5*time.Second)); err != nil {
		t.Fatal(err)
	}
	for _, row := range []string{`served first +2\n`, `median wait +3.00 s`, `longest wait +9.00 s`, `last match +4.00 s`} {
		if !regexp.MustCompile(row).MatchString(out.String()) {
			t.Errorf("nothing matches %s in:\n%s", row, &out)
		}
	}
}
