package main

import (
	"regexp"
	"strings"
	"testing"
	"time"
)

// A call that ends in any other way than its feature's fails the run.
func TestEveryFeatureIsMeasuredByEveryWay(t *testing.T) {
	var out strings.Builder
	short := features{calls: 3, times: 2, pause: 20 * time.Millisecond}
	short.usual = size{policies: 1, fleets: 2, servers: 10, keys: 5, waiters: 2, replyBytes: 100}
	if err := short.run(t.Context(), &out); err != nil {
		t.Fatal(err)
	}
	const ways = 1 + 2*5 // the library, and the others with each proof
	if rows := regexp.MustCompile(`(?m)( +[\d.]+ / [\d.]+){7}$`).FindAllString(out.String(), -1); len(rows) != 2*ways {
		t.Errorf("%d whole rows in:\n%s", len(rows), &out)
	}
}

func TestBusyReachesEveryCluster(t *testing.T) {
	var out strings.Builder
	if err := parseBusy([]string{"-clusters=3", "-rate=100", "-duration=300ms"}).run(t.Context(), &out); err != nil {
		t.Fatal(err)
	}
	if !regexp.MustCompile(`(?s)^3 clusters served .*\n0 of 90 calls failed`).MatchString(out.String()) {
		t.Error(&out)
	}
}
