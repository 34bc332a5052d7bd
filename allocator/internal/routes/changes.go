package routes

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"

	"github.com/allocrouter/allocrouter/internal/target"
	"github.com/allocrouter/allocrouter/policy"
)

// maxChanges keeps the log line of a large reload readable.
const maxChanges = 20

// announce logs what is new in next, which is in force.
func (f *Follower) announce(previous, next *Snapshot) {
	log := f.config.Logger
	known := map[string]bool{}
	for _, problem := range previous.Problems {
		known[problem.Error()] = true
	}
	for _, problem := range next.Problems {
		if !known[problem.Error()] {
			known[problem.Error()] = true
			log.Warn("configuration problem", "error", problem)
		}
	}
	if next.Stale == nil {
		log.Info("configuration loaded", "policies", len(next.Routes), "problems", len(next.Problems),
			"hash", next.Hash, "changes", changes(previous, next))
	} else if previous.Stale == nil {
		log.Warn("configuration is stale; routing goes on with the last good state", "error", next.Stale)
	}
}

// hash covers the settings and the policies, in any order. It leaves out the
// Secrets, since replicas may each have a certificate of their own.
func hash(settings string, s *Snapshot) string {
	lines := []string{settings}
	for _, route := range s.All() {
		lines = append(lines, fmt.Sprintf("%q %q", route.name(), fields(&route.Policy)))
	}
	slices.Sort(lines)
	return digest([]byte(strings.Join(lines, "\n")))
}

func digest(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:6])
}

func (r *Route) name() string {
	return strings.TrimPrefix(r.Policy.Namespace+"/"+r.Policy.Name, "/")
}

// field is one setting of a policy, by its name in a manifest.
type field struct{ name, value string }

func fields(p *policy.Policy) []field {
	serverCA := ""
	if len(p.ServerCA) > 0 {
		serverCA = digest(p.ServerCA)
	}
	return []field{
		{"priority", fmt.Sprint(p.Priority)},
		{"weight", fmt.Sprint(p.Weight)},
		{"labels", strings.TrimPrefix(fmt.Sprint(p.Labels), "map")},
		{"clusterName", p.Cluster()},
		{"allocationEndpoints", fmt.Sprint(p.Endpoints)},
		{"connectionInfo.namespace", p.TargetNamespace},
		{"secretName", p.SecretName},
		{"serverCa", serverCA},
		{"server-name", p.TLS.ServerName},
		{"chain-only", fmt.Sprint(p.TLS.ChainOnly)},
		{"no-client-certificate", fmt.Sprint(p.TLS.NoClientCertificate)},
		{"plaintext", fmt.Sprint(p.TLS.Plaintext)},
		{"ramp-up", p.Steering.RampUp.String()},
		{"max-share", fmt.Sprintf("%.6g%%", 100*p.Steering.MaxShare)},
		{"max-latency", p.Steering.MaxLatency.String()},
	}
}

// changes has a line for each policy that differs, such as "games/eu: weight 100 to 0".
func changes(previous, next *Snapshot) []string {
	lines := []string{}
	for _, route := range next.All() {
		old := previous.byID[route.id()]
		if route == next.Local {
			old = previous.Local
		}
		if change := describeChange(old, route); change != "" {
			lines = append(lines, route.name()+": "+change)
		}
	}
	for _, old := range previous.Routes {
		if next.byID[old.id()] == nil {
			lines = append(lines, old.name()+": removed")
		}
	}
	if len(lines) > maxChanges {
		return append(lines[:maxChanges], fmt.Sprintf("and %d more", len(lines)-maxChanges))
	}
	return lines
}

func describeChange(old, route *Route) string {
	if old == nil {
		return "added"
	}
	var parts []string
	before := fields(&old.Policy)
	for i, now := range fields(&route.Policy) {
		if now != before[i] {
			parts = append(parts, fmt.Sprintf("%s %s to %s", now.name, cmp.Or(before[i].value, "none"), cmp.Or(now.value, "none")))
		}
	}
	if len(parts) == 0 && !slices.EqualFunc(old.targets, route.targets, hasSameTLS) {
		return "its Secret changed"
	}
	return strings.Join(parts, ", ")
}

// hasSameTLS relies on the keyring, which returns the same configuration while a Secret is unchanged.
func hasSameTLS(a, b target.Target) bool { return a.TLS == b.TLS }
