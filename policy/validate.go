package policy

import (
	"errors"
	"fmt"

	"github.com/allocrouter/allocrouter/internal/certs"
	"github.com/allocrouter/allocrouter/internal/hostport"
)

// Validate returns the first thing that makes the policy unusable. The error
// names the field as a manifest spells it.
func (p Policy) Validate() error {
	if field, err := p.firstFault(); err != nil {
		return fmt.Errorf("%s: %w", field, err)
	}
	return nil
}

func (p Policy) firstFault() (field string, err error) {
	switch {
	case p.Name == "":
		return "metadata.name", errors.New("is required")
	case p.Priority < 0:
		return "spec.priority", errors.New("must be 0 or more")
	case p.Weight < 0:
		return "spec.weight", errors.New("must be 0 or more")
	case p.TargetNamespace == "":
		return "spec.connectionInfo.namespace", errors.New("is required")
	case p.TLS.Plaintext && p.TLS != TLS{Plaintext: true}:
		return "metadata.annotations", errors.New("allocrouter/plaintext cannot be combined with a TLS setting")
	case p.Steering.RampUp < 0:
		return "metadata.annotations", errors.New("allocrouter/ramp-up must not be negative")
	case p.Steering.MaxLatency < 0:
		return "metadata.annotations", errors.New("allocrouter/max-latency must not be negative")
	case !isFraction(p.Steering.MaxShare):
		return "metadata.annotations", errors.New("allocrouter/max-share must be a fraction from 0 to 1 in Steering.MaxShare: 5% is 0.05")
	}
	for i, endpoint := range p.Endpoints {
		if _, err := hostport.Normalize(endpoint); err != nil {
			return fmt.Sprintf("spec.connectionInfo.allocationEndpoints[%d]", i), err
		}
	}
	if len(p.ServerCA) > 0 {
		if _, err := certs.ParseBundle(p.ServerCA); err != nil {
			return "spec.connectionInfo.serverCa", err
		}
	}
	return "", nil
}

// isFraction is false for NaN too.
func isFraction(x float64) bool { return x >= 0 && x <= 1 }
