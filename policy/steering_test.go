package policy_test

import (
	"errors"
	"math"
	"testing"
	"time"

	"github.com/allocrouter/allocrouter/policy"
)

func TestSteeringAnnotations(t *testing.T) {
	for annotations, want := range map[string]policy.Steering{
		"allocrouter/ramp-up: 5m, allocrouter/max-latency: 1.5s": {RampUp: 5 * time.Minute, MaxLatency: 1500 * time.Millisecond},
		"allocrouter/max-share: '5%'":                            {MaxShare: 0.05},
		"allocrouter/max-share: 7 %":                             {MaxShare: 0.07},
		"allocrouter/max-share: 0.5\u00a0%":                      {MaxShare: 0.005},
		"allocrouter/max-share: 100%":                            {MaxShare: 1},
		"allocrouter/ramp-up: 0s, allocrouter/max-latency: 0":    {},
		"allocrouter/max-share: '', allocrouter/plaintext: null": {},
	} {
		got, err := read(t, annotated(annotations))
		if err != nil || len(got.Policies) != 1 || got.Policies[0].Steering != want {
			t.Errorf("%s: got %+v, %v", annotations, got, err)
		}
	}
}

func TestAmbiguousSteeringIsRefused(t *testing.T) {
	for annotation, want := range map[string]string{
		"allocrouter/max-share: 5":      `with its % sign, such as "5%"`,
		"allocrouter/max-share: 0.05":   "with its % sign",
		"allocrouter/max-share: '0,5%'": "with its % sign",
		"allocrouter/max-share: -5%":    "must be a percentage",
		"allocrouter/max-share: 0%":     "set its weight to 0",
		"allocrouter/max-share: 101%":   `at most "100%"`,
		"allocrouter/ramp-up: 300":      "must be a time with its unit",
		"allocrouter/max-latency: -2s":  "must be a time with its unit",
		"allocrouter/rampup: ''":        `did you mean "allocrouter/ramp-up"?`,
	} {
		got, err := read(t, annotated(annotation))
		must(t, err)
		wantError(t, errors.Join(got.Problems...), want)
	}
}

func TestSteeringInCodeIsValidated(t *testing.T) {
	for _, steering := range []policy.Steering{{RampUp: -1}, {MaxLatency: -1}, {MaxShare: 5}, {MaxShare: -0.1}, {MaxShare: math.NaN()}} {
		p := eu
		p.Steering = steering
		wantError(t, p.Validate(), "metadata.annotations: allocrouter/")
	}
}
