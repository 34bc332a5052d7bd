package manifest

import (
	"fmt"

	"go.yaml.in/yaml/v3"
)

// Agones' name for a policy.
const (
	PolicyGroup      = "multicluster.agones.dev"
	PolicyAPIVersion = PolicyGroup + "/v1"
	PolicyKind       = "GameServerAllocationPolicy"
)

// Object is one manifest. Reading it never fails on the spot: the first fault
// is kept, so that a reader can be a plain list of fields.
type Object struct {
	Value
	Kind, APIVersion string

	file  string
	noun  string
	id    identity
	fault error
}

type identity struct{ namespace, name string }

func newObject(file string, node *yaml.Node) *Object {
	object := &Object{file: file}
	object.Value = Value{object: object, node: resolve(node), line: node.Line}
	return object
}

// The fields of metadata. Most are the API server's, and come with kubectl get.
var metadataFields = []string{
	"name", "namespace", "labels", "annotations", "generateName", "uid", "resourceVersion", "generation",
	"creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds", "ownerReferences", "finalizers",
	"managedFields", "selfLink",
}

// Claim takes the object to be of the given type, which errors call noun, and
// to have the given fields besides the usual ones. It returns its namespace and name.
func (o *Object) Claim(noun, apiVersion, kind string, fields ...string) (namespace, name string) {
	metadata := o.Get("metadata")
	o.noun = noun
	o.id = identity{metadata.Get("namespace").scalar(), metadata.Get("name").scalar()}
	o.Only(append([]string{"apiVersion", "kind", "metadata"}, fields...)...)
	o.expect("kind", o.Kind, kind)
	o.expect("apiVersion", o.APIVersion, apiVersion)
	metadata.Only(metadataFields...)
	if metadata.Get("name").Word() == "" {
		metadata.Get("name").Fail(errRequired)
	}
	return metadata.Get("namespace").Word(), o.id.name
}

func (o *Object) expect(field, got, want string) {
	if got == "" {
		o.Get(field).Fail(fmt.Errorf("%w: write %q", errRequired, want))
	} else if got != want {
		o.Get(field).Fail(fmt.Errorf("is not known: did you mean %q?", want))
	}
}

// describe starts an error about something on the given line of the object.
func (o *Object) describe(line int) string {
	if o.id.name == "" {
		return fmt.Sprintf("%s:%d: %s", o.file, line, o.noun)
	}
	return fmt.Sprintf("%s:%d: %s %.253q", o.file, line, o.noun, o.id.name)
}
