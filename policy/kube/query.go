package kube

import (
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/allocrouter/allocrouter/internal/manifest"
)

var (
	policyResource = schema.GroupVersionResource{Group: manifest.PolicyGroup, Version: "v1", Resource: "gameserverallocationpolicies"}
	secretResource = schema.GroupVersionResource{Version: "v1", Resource: "secrets"}
)

// query selects objects. An empty namespace or name means all.
type query struct {
	resource        schema.GroupVersionResource
	namespace, name string
}

func (q query) selector() string {
	if q.name == "" {
		return ""
	}
	return fields.OneTermEqualSelector("metadata.name", q.name).String()
}

func (q query) String() string {
	what := q.resource.GroupResource().String()
	if q.name != "" {
		what += fmt.Sprintf(" named %q", q.name)
	}
	if q.namespace == "" {
		return what + " in all namespaces"
	}
	return fmt.Sprintf("%s in namespace %q", what, q.namespace)
}

// explain says what to do about an error from the API server.
func (q query) explain(err error) error {
	switch {
	case apierrors.IsForbidden(err) && q.namespace == "":
		return fmt.Errorf("grant list and watch on %v with a ClusterRole, or name the namespaces to watch: %w", q, err)
	case apierrors.IsForbidden(err):
		return fmt.Errorf("grant list and watch on %v: %w", q, err)
	case apierrors.IsUnauthorized(err):
		return fmt.Errorf("the API server does not accept our credentials; renew them: %w", err)
	case apierrors.IsNotFound(err) && q.resource == policyResource:
		return fmt.Errorf("the cluster has no %s resource definition; install Agones, or only the definition "+
			"with kubectl apply -k examples/allocator-server/deploy/crd: %w", manifest.PolicyKind, err)
	case runtime.IsMissingKind(err), runtime.IsMissingVersion(err): // these quote the answer, which may hold a key
		err = errors.New("its answer is not a Kubernetes object")
	}
	return fmt.Errorf("cannot read %v from the API server: %w", q, err)
}

// refused reports whether the API server is there, and turned this one request down.
func refused(err error) bool { return apierrors.IsForbidden(err) || apierrors.IsBadRequest(err) }
