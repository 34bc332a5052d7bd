// Package requestfile reads an allocation request as users keep it: the body of
// a REST call, or Agones' GameServerAllocation manifest, each in JSON or YAML.
package requestfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/internal/manifest"
	"github.com/allocrouter/allocrouter/internal/restjson"
	"github.com/allocrouter/allocrouter/internal/spelling"
)

const (
	kind       = "GameServerAllocation"
	apiVersion = "allocation.agones.dev/v1"
	maxSize    = 1 << 20
)

// Read returns the one request in r. Manifests of other kinds are passed over.
func Read(r io.Reader) (*allocationpb.AllocationRequest, error) {
	data, err := io.ReadAll(io.LimitReader(r, maxSize+1))
	if err != nil {
		return nil, err
	}
	if len(data) > maxSize {
		return nil, errors.New("is larger than 1 MiB")
	}
	documents, err := toJSON(manifest.Text(data))
	if err != nil {
		return nil, err
	}
	var requests []*allocationpb.AllocationRequest
	for _, document := range documents {
		req, err := read(document)
		if err != nil {
			return nil, err
		}
		if req != nil {
			requests = append(requests, req)
		}
	}
	switch len(requests) {
	case 0: // as an empty request, it would take any server
		return nil, errors.New("holds no request and no " + kind)
	case 1:
		return requests[0], nil
	default:
		return nil, fmt.Errorf("holds %d requests, and must hold one", len(requests))
	}
}

// read returns nil for a manifest of another kind.
func read(document []byte) (*allocationpb.AllocationRequest, error) {
	var header struct {
		metav1.TypeMeta
		Spec json.RawMessage `json:"spec"`
	}
	switch err := json.Unmarshal(document, &header); {
	case err != nil, header.Kind == "" && header.APIVersion == "" && header.Spec == nil:
		return restjson.Request(document)
	case header.Kind == kind:
		return readManifest(document)
	case header.Kind == "", header.APIVersion == apiVersion, spelling.Nearest(header.Kind, kind) != "":
		return nil, fmt.Errorf("kind: must be %q", kind)
	default:
		return nil, nil
	}
}

func readManifest(document []byte) (*allocationpb.AllocationRequest, error) {
	var resource struct {
		metav1.TypeMeta
		Metadata metav1.ObjectMeta `json:"metadata"`
		Spec     json.RawMessage   `json:"spec"`
		Status   json.RawMessage   `json:"status"`
	}
	strict := json.NewDecoder(bytes.NewReader(document))
	strict.DisallowUnknownFields() // a selector that slipped out of spec must not be lost
	switch err := strict.Decode(&resource); {
	case err != nil:
		return nil, fmt.Errorf("outside spec: %s", strings.TrimPrefix(err.Error(), "json: "))
	case resource.APIVersion != apiVersion:
		return nil, fmt.Errorf("apiVersion: must be %q", apiVersion)
	case !bytes.HasPrefix(resource.Spec, []byte("{")):
		return nil, errors.New("spec: is required; write {} to take any Ready server")
	}
	req, err := restjson.Request(resource.Spec)
	if err != nil {
		return nil, fmt.Errorf("spec.%w", err)
	}
	if req.GetNamespace() != "" {
		return nil, errors.New("spec.namespace: belongs in metadata")
	}
	req.Namespace = resource.Metadata.Namespace
	return req, nil
}
