// Package render writes policies and Secrets as manifests that both this
// library and kubectl read.
package render

import (
	"bytes"
	"encoding/base64"

	"go.yaml.in/yaml/v3"

	"github.com/allocrouter/allocrouter/internal/annotation"
	"github.com/allocrouter/allocrouter/internal/manifest"
	"github.com/allocrouter/allocrouter/policy"
)

type document struct {
	APIVersion string            `yaml:"apiVersion"`
	Kind       string            `yaml:"kind"`
	Metadata   metadata          `yaml:"metadata"`
	Spec       *spec             `yaml:"spec,omitempty"`
	Type       string            `yaml:"type,omitempty"`
	Data       map[string]string `yaml:"data,omitempty"`
}

type metadata struct {
	Name        string            `yaml:"name"`
	Namespace   string            `yaml:"namespace,omitempty"`
	Labels      map[string]string `yaml:"labels,omitempty"`
	Annotations map[string]string `yaml:"annotations,omitempty"`
}

type spec struct {
	Priority   int32      `yaml:"priority"`
	Weight     int64      `yaml:"weight"`
	Connection connection `yaml:"connectionInfo"`
}

type connection struct {
	ClusterName string   `yaml:"clusterName,omitempty"`
	Endpoints   []string `yaml:"allocationEndpoints,omitempty"`
	Namespace   string   `yaml:"namespace"`
	SecretName  string   `yaml:"secretName,omitempty"`
	ServerCA    string   `yaml:"serverCa,omitempty"`
}

// Policy returns p as a YAML document that starts with "---".
func Policy(p policy.Policy) []byte {
	settings := annotation.Settings{TLS: annotation.TLS(p.TLS), Steering: annotation.Steering(p.Steering)}
	return document{
		APIVersion: manifest.PolicyAPIVersion,
		Kind:       manifest.PolicyKind,
		Metadata:   metadata{Name: p.Name, Namespace: p.Namespace, Labels: p.Labels, Annotations: settings.Map()},
		Spec: &spec{
			Priority: p.Priority,
			Weight:   p.Weight,
			Connection: connection{
				ClusterName: p.ClusterName,
				Endpoints:   p.Endpoints,
				Namespace:   p.TargetNamespace,
				SecretName:  p.SecretName,
				ServerCA:    base64.StdEncoding.EncodeToString(p.ServerCA),
			},
		},
	}.encode()
}

// Credentials has the fields of mtls.Secret, so that one can be passed as it
// is, although this package may not import mtls.
type Credentials = struct {
	Namespace, Name string
	Certificate     []byte
	Key             []byte `json:"-"`
	CA              []byte
	Token           []byte `json:"-"`
}

// Secret returns s, key included, as a YAML document that starts with "---".
func Secret(s Credentials) []byte {
	d := secret(s.Namespace, s.Name, map[string][]byte{"tls.crt": s.Certificate, "tls.key": s.Key, "ca.crt": s.CA, "token": s.Token})
	if len(s.Certificate) > 0 && len(s.Key) > 0 { // Kubernetes refuses the type without both
		d.Type = "kubernetes.io/tls"
	}
	return d.encode()
}

// Files returns a Secret that mounts as these files, as a YAML document that starts with "---".
func Files(namespace, name string, files map[string][]byte) []byte {
	return secret(namespace, name, files).encode()
}

func secret(namespace, name string, files map[string][]byte) document {
	d := document{APIVersion: "v1", Kind: "Secret", Metadata: metadata{Name: name, Namespace: namespace}, Data: map[string]string{}}
	for key, content := range files {
		if len(content) > 0 {
			d.Data[key] = base64.StdEncoding.EncodeToString(content)
		}
	}
	return d
}

func (d document) encode() []byte {
	out := bytes.NewBufferString("---\n")
	encoder := yaml.NewEncoder(out)
	encoder.SetIndent(2)
	// Strings and numbers into memory cannot fail.
	_ = encoder.Encode(d)
	_ = encoder.Close()
	return out.Bytes()
}
