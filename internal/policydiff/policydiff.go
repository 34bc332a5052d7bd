// Package policydiff says how two policies differ. The log line of a reload and
// allocctl explain share it.
package policydiff

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"strings"

	"github.com/allocrouter/allocrouter/policy"
)

// Field is one setting of a policy, by its name in a manifest.
type Field struct{ Name, Value string }

// Fields returns every setting of a policy, in a fixed order.
func Fields(p *policy.Policy) []Field {
	serverCA := ""
	if len(p.ServerCA) > 0 {
		serverCA = Digest(p.ServerCA)
	}
	return []Field{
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

// Describe returns text such as "weight 100 to 0", which is empty if nothing differs.
func Describe(old, next *policy.Policy) string {
	var parts []string
	before := Fields(old)
	for i, now := range Fields(next) {
		if now != before[i] {
			parts = append(parts, fmt.Sprintf("%s %s to %s", now.Name, cmp.Or(before[i].Value, "none"), cmp.Or(now.Value, "none")))
		}
	}
	return strings.Join(parts, ", ")
}

// Digest is a hash that is short enough to compare by eye.
func Digest(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:6])
}
