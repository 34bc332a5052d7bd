package policy

import (
	"strings"

	"github.com/allocrouter/allocrouter/internal/annotation"
	"github.com/allocrouter/allocrouter/internal/manifest"
	"github.com/allocrouter/allocrouter/internal/spelling"
)

// read makes a Policy of a manifest. Its faults are recorded in the object.
func read(object *manifest.Object) (p Policy, claimed bool) {
	if !meantAsPolicy(object) {
		return p, false
	}
	p.Namespace, p.Name = object.Claim("policy", manifest.PolicyAPIVersion, manifest.PolicyKind, "spec", "status")
	for key, value := range object.At("metadata.labels").Fields() {
		if p.Labels == nil {
			p.Labels = map[string]string{}
		}
		p.Labels[key] = value.Word()
	}
	var settings annotation.Settings
	for key, value := range object.At("metadata.annotations").Fields() {
		if !annotation.Ours(key) {
			continue
		}
		if err := settings.Set(key, value.Text()); err != nil {
			value.Fail(err)
		}
	}
	p.TLS = TLS(settings.TLS)
	p.Steering = Steering(settings.Steering)

	spec := object.Get("spec").Required().Only("priority", "weight", "connectionInfo")
	// Unknown fields first: one that is indented too far explains one that is missing.
	connection := spec.Get("connectionInfo").Only("clusterName", "allocationEndpoints", "namespace", "secretName", "serverCa")
	p.Priority = int32(spec.Get("priority").Required().Int(32))
	p.Weight = spec.Get("weight").Required().Int(64)
	p.ClusterName = connection.Get("clusterName").Text()
	p.TargetNamespace = connection.Get("namespace").Word()
	p.SecretName = connection.Get("secretName").Word()
	p.ServerCA = connection.Get("serverCa").PEM()
	for _, endpoint := range connection.Get("allocationEndpoints").List() {
		p.Endpoints = append(p.Endpoints, endpoint.Text())
	}
	if field, err := p.firstFault(); err != nil {
		object.At(field).Fail(err)
	}
	return p, true
}

// meantAsPolicy casts a wide net, so that a typo in the kind is an error and
// not a manifest of some other kind.
func meantAsPolicy(object *manifest.Object) bool {
	if object.Kind == manifest.PolicyKind+"List" {
		return false // an empty one
	}
	if spelling.Nearest(object.Kind, manifest.PolicyKind) != "" || strings.HasPrefix(object.APIVersion, manifest.PolicyGroup) {
		return true
	}
	hasConnection := object.At("spec.connectionInfo").Present()
	return hasConnection && (object.Kind == "" || object.At("spec.weight").Present())
}
