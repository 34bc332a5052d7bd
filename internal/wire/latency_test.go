package wire

import (
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
)

func headers(pairs ...string) func(string) []string {
	return func(name string) (values []string) {
		for pair := range slices.Chunk(pairs, 2) {
			if pair[0] == name {
				values = append(values, pair[1])
			}
		}
		return values
	}
}

func TestWaitLatencyAndClusterHeaders(t *testing.T) {
	const ms = time.Millisecond
	want := Options{Wait: 30 * time.Second, Pinned: true, Cluster: "eu, 1", Latency: &Latency{
		Label: "region",
		Worst: map[string]time.Duration{"eu": 35500 * time.Microsecond, "us;west": 80 * ms},
		Steps: []LatencyStep{{50 * ms, 10 * time.Second}, {100 * ms, 0}},
	}}
	typed := headers(WaitHeader, "30s", InClusterHeader, "eu%2C%201", LatencyHeader, "region = 50ms/10s, 100ms",
		PingsHeader, "eu=20ms, us%3Bwest=80ms, ap=1ms; eu=35.5ms,us%3Bwest=60ms,ap=-1ms;", PingsHeader, "eu=1ms,us%3Bwest=1ms")
	for _, get := range []func(string) []string{typed, headers(want.Headers()...)} {
		got, err := readOptions(get)
		if err != nil || got.Validate() != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v with %+v, %v", got, got.Latency, err)
		}
	}
}

func TestBadWaitAndLatencyHeadersAreNamed(t *testing.T) {
	for phrase, pairs := range map[string][]string{
		"allocrouter-wait":             {WaitHeader, "30"},
		"may wait from 0 to 1h":        {WaitHeader, "2h"},
		"cluster to allocate in":       {InClusterHeader, ""},
		"needs the header":             {PingsHeader, "eu=1ms"},
		"how long it holds":            {LatencyHeader, "50ms,100ms"},
		"above the one before":         {LatencyHeader, "50ms/1s,40ms"},
		"a time with its unit":         {LatencyHeader, "50ms", PingsHeader, "eu=20"},
		"semicolon between players":    {LatencyHeader, "50ms", PingsHeader, "eu=20ms,eu=30ms"},
		"not region=ping":              {LatencyHeader, "50ms", PingsHeader, "eu:20ms"},
		"a preference and latency ste": {LatencyHeader, "50ms", PreferHeader, "eu"},
	} {
		options, err := readOptions(headers(pairs...))
		if err == nil {
			err = options.Validate()
		}
		if err == nil || !strings.Contains(err.Error(), phrase) {
			t.Errorf("%q: got %v, want %q", pairs, err, phrase)
		}
	}
}
