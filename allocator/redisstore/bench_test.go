package redisstore_test

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/allocrouter/allocrouter/allocator/internal/store"
	"github.com/allocrouter/allocrouter/allocator/internal/store/storetest"
	"github.com/allocrouter/allocrouter/internal/devtools/valkeytest"
)

// BenchmarkSwap reports the server's time for a write, and the share of it that
// goes to reading the epoch.
func BenchmarkSwap(b *testing.B) {
	server := valkeytest.Start(b, valkeytest.Options{})
	backend := openBackend(b, server.URL())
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

func BenchmarkMemoryPerRecord(b *testing.B) {
	for _, records := range []int{100_000, 1_000_000} {
		for _, size := range []int{100, 300} {
			b.Run(fmt.Sprintf("records=%d/value=%d", records, size), func(b *testing.B) {
				server := valkeytest.Start(b, valkeytest.Options{})
				swap(b, openBackend(b, server.URL()), store.ID{}, "", storetest.Lasting(strings.Repeat("x", size)))
				reportMemoryOfCopies(b, server, "allocrouter:v1:{0}:"+strings.Repeat("0", 32), records)
			})
		}
	}
}

// copyScript copies KEYS[1] to names of the same length.
const copyScript = `
local value = redis.call('GET', KEYS[1])
local stem = string.sub(KEYS[1], 1, -9)
for i = tonumber(ARGV[1]), tonumber(ARGV[2]) do
  redis.call('SET', stem .. string.format('%08x', i), value, 'EX', 3600)
end
return 0`

// reportMemoryOfCopies has the server copy a record, which is many times faster
// than writing each one.
func reportMemoryOfCopies(b *testing.B, server *valkeytest.Server, key string, copies int) {
	const batch = 10_000
	before := number(b, server.Info("used_memory"))
	for done := 0; done < copies; done += batch {
		server.Do("EVAL", copyScript, "1", key, strconv.Itoa(done+1), strconv.Itoa(done+batch))
	}
	after := number(b, server.Info("used_memory"))
	b.ReportMetric((after-before)/float64(copies), "B/record")
	b.ReportMetric(0, "ns/op")
}

func number(b *testing.B, text string) float64 {
	n, err := strconv.ParseFloat(text, 64)
	if err != nil {
		b.Fatal(err)
	}
	return n
}
