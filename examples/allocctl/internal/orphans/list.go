package orphans

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

const pageSize = 500

// Duplicate is an attempt that took several servers. Agones tries another when
// an update seems to fail, though it may have been stored. The caller was told of one at most.
type Duplicate struct {
	Attempt string   `json:"attempt"`
	Servers []Server `json:"servers"`
}

// Marked returns the servers that have the orphan mark. With an error, it
// returns those that it could read.
func (c *Cluster) Marked(ctx context.Context) ([]Server, error) {
	var marked []Server
	err := c.visit(ctx, markSelector, func(object *unstructured.Unstructured) {
		marked = append(marked, newServer(object))
	})
	return marked, err
}

// Duplicates returns the attempts that more than one Allocated server carries.
// With an error, it returns those that it could read.
func (c *Cluster) Duplicates(ctx context.Context) ([]Duplicate, error) {
	byAttempt := map[string][]Server{}
	err := c.visit(ctx, attemptLabel, func(object *unstructured.Unstructured) {
		server := newServer(object)
		if server.State != stateAllocated {
			return
		}
		for _, id := range attemptIDs(object.GetLabels()) {
			byAttempt[id] = append(byAttempt[id], server)
		}
	})
	var duplicates []Duplicate
	for _, id := range slices.Sorted(maps.Keys(byAttempt)) {
		if len(byAttempt[id]) > 1 {
			duplicates = append(duplicates, Duplicate{Attempt: id, Servers: byAttempt[id]})
		}
	}
	return duplicates, err
}

// visit passes over the servers that are already being deleted.
func (c *Cluster) visit(ctx context.Context, selector string, visit func(*unstructured.Unstructured)) error {
	if c.unusable != nil {
		return c.unusable
	}
	var failures []error
	for _, namespace := range c.namespaces {
		_, err := c.visitNamespace(ctx, namespace, selector, visit)
		if err == nil {
			continue
		}
		failures = append(failures, explain(err, "list", namespace))
		if !apierrors.IsForbidden(err) { // only that can differ between namespaces
			break
		}
	}
	return errors.Join(failures...)
}

// visitNamespace returns the resourceVersion of its list.
func (c *Cluster) visitNamespace(ctx context.Context, namespace, selector string, visit func(*unstructured.Unstructured)) (string, error) {
	options := metav1.ListOptions{LabelSelector: selector, Limit: pageSize}
	for {
		page, err := c.client.Namespace(namespace).List(ctx, options)
		if err != nil {
			return "", err
		}
		for i := range page.Items {
			if page.Items[i].GetDeletionTimestamp() == nil {
				visit(&page.Items[i])
			}
		}
		options.Continue = page.GetContinue()
		if options.Continue == "" {
			return page.GetResourceVersion(), nil
		}
	}
}

// explain says what to do about an error from the API server.
func explain(err error, verb, namespace string) error {
	switch {
	case apierrors.IsForbidden(err) && namespace == "":
		return fmt.Errorf("grant %s on gameservers.agones.dev with a ClusterRole, or give --namespace: %w", verb, err)
	case apierrors.IsForbidden(err):
		return fmt.Errorf("grant %s on gameservers.agones.dev in namespace %q: %w", verb, namespace, err)
	case apierrors.IsUnauthorized(err):
		return fmt.Errorf("the API server does not accept the credentials; renew them: %w", err)
	case apierrors.IsNotFound(err):
		return fmt.Errorf("the cluster has no GameServer resource, so it does not run Agones: %w", err)
	default:
		return fmt.Errorf("cannot %s game servers: %w", verb, err)
	}
}
