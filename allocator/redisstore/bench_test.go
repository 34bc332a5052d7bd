package redisstore_test

import (
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/allocrouter/allocrouter/allocator/store/storetest"
	"github.com/allocrouter/allocrouter/internal/devtools/valkeytest"
)

// BenchmarkSwap reports the server's time for a write, and the share of it that
// goes to reading the epoch.
func BenchmarkSwap(b *testing.B) {
	server := valkeytest.Start(b, valkeytest.Options{})
	backend := open(b, server.URL())
	write := storetest.Lasting(strings.Repeat("x", 300))
	server.Do("CONFIG", "RESETSTAT")
	for b.Loop() {
		swap(b, backend, storetest.NewID(), "", write)
	}
	stats := server.Text("INFO", "commandstats")
	script := microseconds(b, stats, "evalsha")
	b.ReportMetric(script/float64(b.N), "server-µs/op")
	b.ReportMetric(microseconds(b, stats, "info")/script, "INFO-share")
}

func microseconds(b *testing.B, stats, command string) float64 {
	match := regexp.MustCompile(`cmdstat_` + command + `:calls=\d+,usec=(\d+)`).FindStringSubmatch(stats)
	if match == nil {
		b.Fatalf("no %s in %s", command, stats)
	}
	return number(b, match[1])
}

func number(b *testing.B, text string) float64 {
	n, err := strconv.ParseFloat(text, 64)
	if err != nil {
		b.Fatal(err)
	}
	return n
}
