package kube

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/allocrouter/allocrouter/internal/annotation"
	"github.com/allocrouter/allocrouter/internal/manifest"
	"github.com/allocrouter/allocrouter/policy"
)

type policySource struct{ cluster }

func (s policySource) Watch(ctx context.Context, update func(policy.Update)) error {
	c, err := connect(ctx, s.config)
	if err != nil {
		return err
	}
	defer c.close()
	feeds := watchPolicies(c, s.namespaces)
	var last *policy.Update
	for c.next() {
		current, err := feeds.current()
		if err != nil {
			return err
		}
		if current != nil && !reflect.DeepEqual(current, last) {
			last = current
			update(*current)
		}
	}
	if last == nil {
		return context.Cause(ctx)
	}
	return nil
}

// policyFeeds has a feed for each namespace, in order.
type policyFeeds []*feed[policyState]

func watchPolicies(c *client, namespaces []string) (feeds policyFeeds) {
	for _, namespace := range namespaces {
		feeds = append(feeds, startFeed(c, query{resource: policyResource, namespace: namespace}, toPolicyState))
	}
	return feeds
}

// current returns nil until every namespace has been listed, and an error if one could not be.
func (feeds policyFeeds) current() (*policy.Update, error) {
	var update policy.Update
	for _, f := range feeds {
		items, err := f.state()
		if items == nil {
			return nil, err
		}
		update.Stale = errors.Join(update.Stale, err)
		for _, key := range slices.SortedFunc(maps.Keys(items), compareNames) {
			if good := items[key].lastGood; good != nil {
				update.Policies = append(update.Policies, *good)
			}
			if problem := items[key].problem; problem != nil {
				update.Problems = append(update.Problems, problem)
			}
		}
	}
	return &update, nil
}

type policyState struct {
	lastGood *policy.Policy
	problem  error
}

func toPolicyState(object *unstructured.Unstructured, previous policyState) policyState {
	p, err := toPolicy(object)
	if err == nil {
		return policyState{lastGood: &p}
	}
	if previous.lastGood != nil {
		err = fmt.Errorf("%w (its last good version stays in force)", err)
	}
	problem := fmt.Errorf("policy %q in namespace %q: %w", object.GetName(), object.GetNamespace(), err)
	return policyState{lastGood: previous.lastGood, problem: problem}
}

// toPolicy passes over fields that it does not know: they come from a newer Agones.
func toPolicy(object *unstructured.Unstructured) (policy.Policy, error) {
	var resource struct {
		Spec struct {
			Priority       int32 `json:"priority"`
			Weight         int64 `json:"weight"`
			ConnectionInfo struct {
				ClusterName string   `json:"clusterName"`
				Endpoints   []string `json:"allocationEndpoints"`
				Namespace   string   `json:"namespace"`
				SecretName  string   `json:"secretName"`
				ServerCA    []byte   `json:"serverCa"`
			} `json:"connectionInfo"`
		} `json:"spec"`
	}
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &resource); err != nil {
		return policy.Policy{}, fmt.Errorf("spec: %w", err)
	}
	// The converter wraps round, and older API servers let the number through.
	priority, _, _ := unstructured.NestedInt64(object.Object, "spec", "priority")
	if priority != int64(resource.Spec.Priority) {
		return policy.Policy{}, errors.New("spec.priority: does not fit in 32 bits")
	}
	var settings annotation.Settings
	annotations := object.GetAnnotations()
	for _, key := range slices.Sorted(maps.Keys(annotations)) {
		if !annotation.Ours(key) {
			continue
		}
		if err := settings.Set(key, annotations[key]); err != nil {
			return policy.Policy{}, fmt.Errorf("metadata.annotations.%s: %w", key, err)
		}
	}
	connection := resource.Spec.ConnectionInfo
	p := policy.Policy{
		Name:            object.GetName(),
		Namespace:       object.GetNamespace(),
		Labels:          object.GetLabels(),
		Priority:        resource.Spec.Priority,
		Weight:          resource.Spec.Weight,
		ClusterName:     connection.ClusterName,
		Endpoints:       connection.Endpoints,
		TargetNamespace: connection.Namespace,
		SecretName:      connection.SecretName,
		ServerCA:        manifest.Text(connection.ServerCA),
		TLS:             policy.TLS(settings.TLS),
		Steering:        policy.Steering(settings.Steering),
	}
	return p, p.Validate()
}
