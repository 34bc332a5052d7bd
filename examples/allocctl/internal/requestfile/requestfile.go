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
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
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
	file := textFile{text: manifest.Text(data), wasUTF8: utf8.Valid(data)}
	documents, err := manifest.Documents(file.text)
	if err != nil {
		return nil, err
	}
	var requests []*allocationpb.AllocationRequest
	for _, document := range documents {
		req, err := file.request(document)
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

type textFile struct {
	text    []byte
	wasUTF8 bool // so that a U+FFFD in text was written as such
}

// request reads one of the file's documents. Only a request's text is checked.
func (f textFile) request(document *yaml.Node) (req *allocationpb.AllocationRequest, err error) {
	asJSON := f.text // unconverted if it can be, so that it is read just as a REST body is
	if !json.Valid(f.text) {
		asJSON, err = toJSON(document)
		if err != nil {
			return nil, err
		}
	}
	req, err = read(asJSON)
	if req == nil && err == nil {
		return nil, nil
	}
	if !f.wasUTF8 && bytes.ContainsRune(asJSON, utf8.RuneError) {
		return nil, errors.New("is not UTF-8 or UTF-16 text")
	}
	if err := checkSpaces(document, false); err != nil {
		return nil, err
	}
	return req, err
}

// read returns nil for an empty document, and for a manifest of another kind.
func read(document []byte) (*allocationpb.AllocationRequest, error) {
	var header struct {
		metav1.TypeMeta
		Spec json.RawMessage `json:"spec"`
	}
	err := json.Unmarshal(document, &header)
	isManifest := err == nil && (header.TypeMeta != metav1.TypeMeta{} || header.Spec != nil)
	switch {
	case string(document) == "null":
		return nil, nil
	case !isManifest:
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
		Metadata struct {
			metav1.ObjectMeta
			// These mean nothing in a request, and toJSON has made text of their numbers.
			Generation  json.RawMessage `json:"generation"`
			GracePeriod json.RawMessage `json:"deletionGracePeriodSeconds"`
			Owners      json.RawMessage `json:"ownerReferences"`
		} `json:"metadata"`
		Spec   json.RawMessage `json:"spec"`
		Status json.RawMessage `json:"status"`
	}
	strict := json.NewDecoder(bytes.NewReader(document))
	strict.DisallowUnknownFields() // a selector that slipped out of spec must not be lost
	err := strict.Decode(&resource)
	switch {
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
