package server_test

import (
	"bytes"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/getkin/kin-openapi/openapi3filter"
	"github.com/getkin/kin-openapi/routers"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/server"
	"github.com/allocrouter/allocrouter/internal/wire"
)

func loadOpenAPI(t *testing.T) *openapi3.T {
	t.Helper()
	api, err := openapi3.NewLoader().LoadFromFile("../../docs/openapi.yaml")
	if err == nil {
		err = api.Validate(t.Context())
	}
	if err != nil {
		t.Fatal(err)
	}
	return api
}

func TestOpenAPIHasEveryFieldAndOption(t *testing.T) {
	api := loadOpenAPI(t)
	compareMessage(t, api.Components.Schemas["AllocationRequest"].Value, new(allocationpb.AllocationRequest).ProtoReflect().Descriptor())
	compareMessage(t, api.Components.Schemas["AllocationResponse"].Value, new(allocationpb.AllocationResponse).ProtoReflect().Descriptor())

	described := []string{wire.WantsReportHeader} // it is for gRPC
	for _, parameter := range api.Paths.Value("/gameserverallocation").Post.Parameters {
		if strings.HasPrefix(parameter.Value.Name, "allocrouter-") {
			described = append(described, parameter.Value.Name)
		}
	}
	wantSame(t, "the options", described, wire.OptionHeaders)
}

func wantSame(t *testing.T, what string, described, served []string) {
	t.Helper()
	described, served = slices.Sorted(slices.Values(described)), slices.Sorted(slices.Values(served))
	if !slices.Equal(described, served) {
		t.Errorf("%s: the file has %q, and the server %q", what, described, served)
	}
}

func compareMessage(t *testing.T, schema *openapi3.Schema, message protoreflect.MessageDescriptor) {
	var names []string
	for i := range message.Fields().Len() {
		field := message.Fields().Get(i)
		names = append(names, field.JSONName())
		if property := schema.Properties[field.JSONName()]; property != nil {
			compareField(t, property.Value, field)
		}
	}
	wantSame(t, string(message.Name()), slices.Collect(maps.Keys(schema.Properties)), names)
}

func compareField(t *testing.T, schema *openapi3.Schema, field protoreflect.FieldDescriptor) {
	switch {
	case field.IsMap():
		schema, field = schema.AdditionalProperties.Schema.Value, field.MapValue()
	case field.IsList():
		schema = schema.Items.Value
	case len(schema.AllOf) == 1:
		schema = schema.AllOf[0].Value
	}
	if message := field.Message(); message != nil && message.ParentFile().Package() != "google.protobuf" {
		compareMessage(t, schema, message)
	}
	if enum := field.Enum(); enum != nil {
		var names []string
		for i := range enum.Values().Len() {
			names = append(names, string(enum.Values().Get(i).Name()))
		}
		wantSame(t, string(field.FullName()), strings.Fields(strings.Trim(fmt.Sprint(schema.Enum), "[]")), names)
	}
}

// described is a client whose every exchange must be as the file says.
type described struct {
	*client
	api  *openapi3.T
	seen map[string]bool // the statuses
}

func (d described) call(want int, method, key, body string, headers ...string) {
	d.Helper()
	route := &routers.Route{Spec: d.api, Method: method, Path: "/allocations/{key}"}
	if method == http.MethodPost {
		route.Path = "/gameserverallocation"
	}
	route.PathItem = d.api.Paths.Value(route.Path)
	route.Operation = route.PathItem.GetOperation(method)
	request, err := http.NewRequestWithContext(d.Context(), method,
		"https://router.test"+strings.Replace(route.Path, "{key}", key, 1), strings.NewReader(body))
	d.must(err)
	request.Header.Set("Content-Type", "application/json")
	for pair := range slices.Chunk(headers, 2) {
		request.Header.Set(pair[0], pair[1])
	}
	input := &openapi3filter.RequestValidationInput{
		Request: request, Route: route, PathParams: map[string]string{"key": key},
		Options: &openapi3filter.Options{AuthenticationFunc: openapi3filter.NoopAuthenticationFunc, IncludeResponseStatus: true},
	}
	d.must(openapi3filter.ValidateRequest(d.Context(), input))
	response, err := d.h2.RoundTrip(request)
	d.must(err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	d.must(err)
	if response.StatusCode != want {
		d.Fatalf("got %s, want %d: %s", response.Status, want, text)
	}
	d.must(openapi3filter.ValidateResponse(d.Context(), &openapi3filter.ResponseValidationInput{
		RequestValidationInput: input, Options: input.Options, Status: want, Header: response.Header, Body: io.NopCloser(bytes.NewReader(text)),
	}))
	for name := range response.Header {
		name = strings.ToLower(name)
		if strings.HasPrefix(name, "allocrouter-") && route.Operation.Responses.Status(want).Value.Headers[name] == nil {
			d.Errorf("%s, %d: the file lacks the header %s", method, want, name)
		}
	}
	d.seen[strconv.Itoa(want)] = true
}

const everyField = `{
	"namespace": "default", "scheduling": "Distributed", "multiClusterSetting": {"enabled": true, "policySelector": {"matchLabels": {}}},
	"gameServerSelectors": [{
		"matchLabels": {"agones.dev/fleet": "arena"}, "matchExpressions": [{"key": "a", "operator": "NotIn", "values": ["b"]}],
		"gameServerState": "READY", "counters": {"rooms": {"minCount": 0, "maxCount": 5, "minAvailable": 1, "maxAvailable": 10}},
		"lists": {"players": {"containsValue": "", "minAvailable": 1, "maxAvailable": 10}}
	}],
	"priorities": [{"type": "Counter", "key": "rooms", "order": "Ascending"}],
	"metadata": {"labels": {"map": "dust"}, "annotations": {"note": "ranked"}},
	"counters": {"rooms": {"action": "Increment", "amount": 1, "capacity": 10}},
	"lists": {"players": {"addValues": ["ann"], "deleteValues": ["bo"], "capacity": 10}}
}`

func TestOpenAPIDescribesTheServersAnswers(t *testing.T) {
	api := loadOpenAPI(t)
	inWorld(t, func(w *world) {
		const get, post, del, key = http.MethodGet, http.MethodPost, http.MethodDelete, "Idempotency-Key"
		d := described{w.named("matchmaker"), api, map[string]bool{}}
		d.call(200, post, "", everyField, key, "room", wire.PreferHeader, "eu", wire.WaitHeader, "1s")
		d.call(200, post, "", everyField, key, "room")
		d.call(200, get, "room", "")
		d.call(409, del, "room", "")
		d.call(200, post, "", "{}", key, "whole")
		d.call(200, del, "whole", "")
		d.call(404, del, "whole", "")
		d.call(404, get, "whole", "")
		d.call(400, post, "", "{}", wire.WaitHeader, "soon")
		d.call(401, post, "", "{}", bearer("forged")...)
		d.call(403, post, "", `{"namespace": "other"}`)
		d.call(422, post, "", "{}", wire.LatencyHeader, "10ms", wire.PingsHeader, "eu=50ms")
		d.call(500, post, "", "{}", wire.InClusterHeader, "mars")

		w.eu.SetDirect(true)
		time.Sleep(2 * time.Minute)
		d.call(200, post, "", "{}", key, "over")
		for _, taken := range w.eu.Allocated() {
			w.eu.Release(taken.Name)
		}
		d.call(410, get, "over", "")

		w.setFull(true)
		d.call(429, post, "", "{}", wire.WaitHeader, "1s")
		d.call(202, post, "", "{}", ticket("later", "1m")...)
		d.call(202, get, "later", "")
		d.call(200, del, "later", "")
		w.setFull(false)
		w.eu.SetDelay(time.Second)
		d.call(504, post, "", "{}", wire.InClusterHeader, "eu", "Grpc-Timeout", "500m")
		w.eu.SetDown(true)
		w.us.SetDown(true)
		time.Sleep(time.Second)
		d.call(503, post, "", "{}")

		statuses := map[string]bool{}
		for _, path := range api.Paths.Map() {
			for _, operation := range path.Operations() {
				for status := range operation.Responses.Map() {
					statuses[status] = true
				}
			}
		}
		wantSame(w.T, "the statuses", slices.Collect(maps.Keys(statuses)), slices.Collect(maps.Keys(d.seen)))
	}, append(withTokens(), optionalCertificate{server.WithRouters()})...)
}
