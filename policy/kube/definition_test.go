package kube_test

import (
	"strings"
	"testing"

	"github.com/allocrouter/allocrouter/internal/devtools/controlplane"
)

// The answers are those of an API server with Agones' own definition.
func TestDefinitionTakesAndRefusesWhatAgonesDoes(t *testing.T) {
	const place = "priority: 1, weight: 1"
	c := controlplane.Shared(t)
	c.Kubectl(t, "get", "gsap")
	for spec, taken := range map[string]bool{
		"null":                       true,
		"{}":                         false,
		"{priority: 1}":              false,
		"{weight: 1}":                false,
		"{priority: 0, weight: 0}":   true,
		"{priority: -1, weight: 1}":  false,
		"{priority: 1, weight: -1}":  false,
		"{priority: 1, weight: 0.5}": false,
		"{priority: '1', weight: 1}": false,
		"{priority: 2147483647, weight: 9223372036854775807}":                                  true,
		"{" + place + ", drain: true}":                                                         false,
		"{" + place + ", connectionInfo: {}}":                                                  false,
		"{" + place + ", connectionInfo: {namespace: ''}}":                                     true,
		"{" + place + ", connectionInfo: {namespace: a, allocationEndpoints: []}}":             false,
		"{" + place + ", connectionInfo: {namespace: a, allocationEndpoints: eu}}":             false,
		"{" + place + ", connectionInfo: {namespace: a, allocationEndpoints: [eu]}}":           true,
		"{" + place + ", connectionInfo: {namespace: a, clusterName: EU West, secretName: b}}": true,
		"{" + place + ", connectionInfo: {namespace: a, serverCa: eA==}}":                      true,
		"{" + place + ", connectionInfo: {namespace: a, serverCa: not base64}}":                false,
	} {
		manifest := "apiVersion: multicluster.agones.dev/v1\nkind: GameServerAllocationPolicy\nmetadata: {name: tried}\nspec: " + spec
		_, err := c.TryKubectl([]byte(manifest), "create", "--dry-run=server", "-f", "-")
		if taken != (err == nil) || err != nil && !strings.Contains(err.Error(), "spec") {
			t.Errorf("%s: got %v, want it taken: %v", spec, err, taken)
		}
	}
}
