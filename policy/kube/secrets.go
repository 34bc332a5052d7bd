package kube

import (
	"cmp"
	"context"
	"encoding/base64"
	"maps"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/allocrouter/allocrouter/internal/certs"
	"github.com/allocrouter/allocrouter/internal/manifest"
	"github.com/allocrouter/allocrouter/mtls"
	"github.com/allocrouter/allocrouter/policy"
)

type secretSource struct{ cluster }

func (s secretSource) Watch(ctx context.Context, update func(mtls.Update)) error {
	c, err := connect(ctx, s.config)
	if err != nil {
		return err
	}
	defer c.close()
	policies := watchPolicies(c, s.namespaces)
	secrets := secretFeeds{}
	var last *mtls.Update
	for c.next() {
		naming, err := policies.current()
		if err != nil {
			return err
		}
		if naming == nil {
			continue
		}
		secrets.follow(c, secretsNamedBy(naming.Policies))
		current, settled := secrets.current()
		if last == nil && !settled {
			continue
		}
		// Without news of the policies, there may be Secrets that we have not heard of.
		current.Stale = cmp.Or(naming.Stale, current.Stale)
		if !reflect.DeepEqual(&current, last) {
			last = &current
			update(current)
		}
	}
	if last == nil {
		return context.Cause(ctx)
	}
	return nil
}

// secretsNamedBy leaves out the Secrets of policies that make no TLS connection.
func secretsNamedBy(policies []policy.Policy) sets.Set[name] {
	names := sets.New[name]()
	for _, p := range policies {
		if p.SecretName != "" && len(p.Endpoints) > 0 && !p.TLS.Plaintext {
			names.Insert(name{Namespace: p.Namespace, Name: p.SecretName})
		}
	}
	return names
}

// secretFeeds has a feed for each Secret, so that no other is ever read.
type secretFeeds map[name]*feed[mtls.Secret]

// follow starts and stops feeds to match the named Secrets.
func (feeds secretFeeds) follow(c *client, named sets.Set[name]) {
	for key := range named {
		if feeds[key] == nil {
			feeds[key] = startFeed(c, query{secretResource, key.Namespace, key.Name}, toSecret)
		}
	}
	for key, f := range feeds {
		if !named.Has(key) {
			f.stop()
			delete(feeds, key)
		}
	}
}

// current also reports whether every Secret has been asked for, whatever the answer.
func (feeds secretFeeds) current() (update mtls.Update, settled bool) {
	settled = true
	for _, key := range slices.SortedFunc(maps.Keys(feeds), compareNames) {
		items, err := feeds[key].state()
		settled = settled && (items != nil || err != nil)
		secret, held := items[key]
		if held {
			update.Secrets = append(update.Secrets, secret)
		}
		// Without this, a policy would say that its Secret was not found.
		neverRead := err != nil && items == nil
		if neverRead || refused(err) {
			update.Problems = append(update.Problems, &certs.SecretError{Namespace: key.Namespace, Name: key.Name, Err: err})
		}
		if held || !refused(err) {
			update.Stale = cmp.Or(update.Stale, err)
		}
	}
	return update, settled
}

func toSecret(object *unstructured.Unstructured, _ mtls.Secret) mtls.Secret {
	part := func(key string) []byte {
		encoded, _, _ := unstructured.NestedString(object.Object, "data", key)
		data, _ := base64.StdEncoding.AppendDecode(nil, []byte(encoded)) // the API server wrote it
		return manifest.Text(data)
	}
	return mtls.Secret{
		Namespace: object.GetNamespace(), Name: object.GetName(),
		Certificate: part("tls.crt"), Key: part("tls.key"), CA: part("ca.crt"), Token: part("token"),
	}
}
