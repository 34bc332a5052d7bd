//go:build soak

package main

import (
	"runtime"
	"testing"
	"time"

	"go.uber.org/goleak"
)

// TestShortSoak is timed, so it has a build tag and does not run beside other tests. "make soak" runs it.
func TestShortSoak(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("counts descriptors, which the server publishes on Linux")
	}
	defer goleak.VerifyNone(t)
	short := settings{duration: 25 * time.Second, killEvery: 7 * time.Second, callers: 16, seed: 1}
	if err := run(t.Context(), short, t.Output()); err != nil {
		t.Error(err)
	}
}
