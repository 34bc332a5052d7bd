package calllog

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/allocationpb"
)

var discard = slog.New(slog.DiscardHandler)

func served(key string) *Call {
	record := allocator.Record{Result: "allocated", Key: key, ServerName: "gs-1"}
	record.Attempts = []allocator.Attempt{{Cluster: "eu", Outcome: allocator.OutcomeAllocated}}
	return &Call{Record: record, Operation: Allocate, Read: true, RequestBytes: 300}
}

func failed(result string) *Call {
	return &Call{Record: allocator.Record{Result: result, Err: errors.New("no luck")}}
}

func TestAStuckDiskDropsLinesAndHoldsUpNoCall(t *testing.T) {
	const calls = 20_000
	reader, disk := io.Pipe()
	log := New(disk, discard)
	for i := range calls {
		log.Add(served(fmt.Sprint(i))) // nothing reads the pipe yet
	}
	go func() {
		log.Flush(t.Context())
		disk.Close()
	}()
	written, _ := io.ReadAll(reader)
	lines := int64(bytes.Count(written, []byte("\n")))
	if lines == 0 || log.Dropped() == 0 || lines+log.Dropped() != calls {
		t.Errorf("of %d lines, %d were written and %d dropped", calls, lines, log.Dropped())
	}
}

func TestAFailingDiskIsCountedAndLoggedOnce(t *testing.T) {
	reader, disk := io.Pipe()
	reader.Close()
	var logged bytes.Buffer
	log := New(disk, slog.New(slog.NewTextHandler(&logged, nil)))
	for range 3 {
		log.Add(served("m"))
		log.Flush(t.Context())
	}
	if log.Dropped() != 3 || strings.Count(logged.String(), "cannot be written") != 1 {
		t.Errorf("%d were dropped, and the log is %q", log.Dropped(), &logged)
	}
}

func TestUsersTextIsEscapedAndBounded(t *testing.T) {
	text := "a\n\"\x1b[2J\xff" + strings.Repeat("é", 100_000)
	call := failed("unavailable")
	call.Read = true
	call.Key = text
	call.Client = text
	call.Namespace = text
	call.Err = errors.New(text)
	call.Selectors = []*allocationpb.GameServerSelector{{MatchLabels: map[string]string{text: text}}}
	call.Attempts = []allocator.Attempt{{Err: call.Err}}
	var written bytes.Buffer
	log := New(&written, discard)
	log.Add(call)
	log.Flush(t.Context())

	line := strings.TrimSuffix(written.String(), "\n")
	if len(line) > 4096 || !json.Valid([]byte(line)) || strings.ContainsAny(line, "\n\x1b") {
		t.Errorf("the line has %d bytes: %.300q", len(line), line)
	}
	if len(log.WithKey(text)) != 1 {
		t.Error("the call is not found by its long key")
	}
}

func TestFailuresAreLoggedAtALimitedRateForEachResult(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var logged bytes.Buffer
		log := New(nil, slog.New(slog.NewJSONHandler(&logged, nil)))
		add := func(call *Call) {
			log.Add(call)
			log.Flush(t.Context())
		}
		add(served("m"))
		for range 100 {
			add(failed("no_capacity"))
		}
		add(failed("unavailable"))
		time.Sleep(time.Second)
		add(failed("no_capacity"))
		for text, want := range map[string]int{"allocated": 0, "no_capacity": failureBurst + 1, "unavailable": 1, `"notLogged":90`: 1} {
			if got := strings.Count(logged.String(), text); got != want {
				t.Errorf("%s is logged %d times, want %d", text, got, want)
			}
		}
	})
}

func TestAFloodOfOneFailureHidesNoOther(t *testing.T) {
	log := New(io.Discard, discard)
	defer log.Flush(t.Context())
	log.Add(failed("outcome_unknown"))
	for range 10_000 {
		log.Add(failed("no_capacity"))
	}
	if got := len(log.Failures(3)); got != 3+1 {
		t.Errorf("%d failures are listed", got)
	}
	if got := len(log.Failures(10_000)); got > 1000 {
		t.Errorf("%d failures are kept", got)
	}
}

func heapBytes() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestRecentCallsAreFoundInBoundedMemory(t *testing.T) {
	log := New(nil, discard)
	before := heapBytes()
	for i := range 20_000 {
		log.Add(served(fmt.Sprint("match-", i)))
	}
	for i := range 100 {
		large := served(fmt.Sprint("large-", i))
		large.RequestBytes = 1 << 20
		large.Selectors = []*allocationpb.GameServerSelector{{MatchLabels: map[string]string{"a": strings.Repeat("x", 1<<20)}}}
		log.Add(large)
	}
	if grown := heapBytes() - before; grown > 2*keyedBytes {
		t.Errorf("the log holds %d bytes", grown)
	}
	for key, want := range map[string]int{"match-0": 0, "match-18000": 1, "large-0": 1} {
		if got := len(log.WithKey(key)); got != want {
			t.Errorf("%d calls have the key %s, want %d", got, key, want)
		}
	}
}

func TestAServedCallAllocatesNothing(t *testing.T) {
	log := New(nil, discard)
	call := served("m")
	if allocations := testing.AllocsPerRun(10_000, func() { log.Add(call) }); allocations > 0 {
		t.Errorf("%v allocations", allocations)
	}
}

func BenchmarkAddServedCall(b *testing.B) {
	log := New(nil, discard)
	call := served("m")
	b.ReportAllocs()
	for b.Loop() {
		log.Add(call)
	}
}
