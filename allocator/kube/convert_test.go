package kube_test

import (
	"encoding/json"
	"io"
	"net/http"
	"reflect"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/internal/wire"
)

// conversions have a request, and the spec of its GameServerAllocation.
var conversions = map[string]struct{ request, spec string }{
	"empty": {``, `"scheduling": "Packed"`},
	"selectors": {
		`"gameServerSelectors": [{"matchLabels": {"a": "b"}, "gameServerState": "ALLOCATED",
			"counters": {"rooms": {"minCount": 1, "maxCount": 2, "minAvailable": 3, "maxAvailable": "9007199254740993"}},
			"lists": {"players": {"containsValue": "p", "minAvailable": 5, "maxAvailable": 6}},
			"matchExpressions": [{"key": "c", "values": ["d"]}, {"key": "e", "operator": "NotIn", "values": ["f"]},
				{"key": "g", "operator": "Exists"}, {"key": "h", "operator": "DoesNotExist"}]}, {}]`,
		`"scheduling": "Packed", "selectors": [{"matchLabels": {"a": "b"}, "gameServerState": "Allocated",
			"counters": {"rooms": {"minCount": 1, "maxCount": 2, "minAvailable": 3, "maxAvailable": 9007199254740993}},
			"lists": {"players": {"containsValue": "p", "minAvailable": 5, "maxAvailable": 6}},
			"matchExpressions": [{"key": "c", "operator": "In", "values": ["d"]}, {"key": "e", "operator": "NotIn", "values": ["f"]},
				{"key": "g", "operator": "Exists"}, {"key": "h", "operator": "DoesNotExist"}]}, {"gameServerState": "Ready"}]`,
	},
	"deprecated forms": {
		`"preferredGameServerSelectors": [{"matchLabels": {"a": "1"}}], "requiredGameServerSelector": {"matchLabels": {"a": "2"}},
			"metaPatch": {"labels": {"old": ""}}`,
		`"scheduling": "Packed", "preferred": [{"matchLabels": {"a": "1"}, "gameServerState": "Ready"}],
			"required": {"matchLabels": {"a": "2"}, "gameServerState": "Ready"}, "metadata": {"labels": {"old": ""}}`,
	},
	"metadata replaces metaPatch": {
		`"metaPatch": {"labels": {"old": "1"}}, "metadata": {"annotations": {"note": "<é\u00a0>"}}`,
		`"scheduling": "Packed", "metadata": {"annotations": {"note": "<é\u00a0>"}}`,
	},
	"order": {
		`"scheduling": "Distributed", "priorities": [{"key": "rooms"}, {"type": "List", "key": "players", "order": "Descending"}]`,
		`"scheduling": "Distributed", "priorities": [{"type": "Counter", "key": "rooms", "order": "Ascending"},
			{"type": "List", "key": "players", "order": "Descending"}]`,
	},
	"actions, in which zero differs from absent": {
		`"counters": {"a": {"action": "Increment", "amount": 2, "capacity": 0}, "b": {}},
			"lists": {"c": {"addValues": ["x"], "deleteValues": ["y"], "capacity": 0}, "d": {}}`,
		`"scheduling": "Packed", "counters": {"a": {"action": "Increment", "amount": 2, "capacity": 0}, "b": {}},
			"lists": {"c": {"addValues": ["x"], "deleteValues": ["y"], "capacity": 0}, "d": {}}`,
	},
	"multi-cluster": {
		`"multiClusterSetting": {"enabled": true, "policySelector": {"matchLabels": {"region": "eu"}}}`,
		`"scheduling": "Packed", "multiClusterSetting": {"enabled": true, "policySelector": {"matchLabels": {"region": "eu"}}}`,
	},
}

const (
	fullStatus = `{"status": {"state": "Allocated", "gameServerName": "gs-1", "ports": [{"name": "game", "port": 7001}],
		"address": "10.0.0.1", "addresses": [{"type": "InternalIP", "address": "10.0.0.2"}], "nodeName": "node-1", "source": "local",
		"metadata": {"labels": {"a": "b"}, "annotations": {"c": "d"}}, "addedLater": true,
		"counters": {"rooms": {"count": 0, "capacity": 9007199254740993}}, "lists": {"players": {"values": ["p"], "capacity": 10}}}}`
	fullReply = `{"gameServerName": "gs-1", "ports": [{"name": "game", "port": 7001}],
		"address": "10.0.0.1", "addresses": [{"type": "InternalIP", "address": "10.0.0.2"}], "nodeName": "node-1", "source": "local",
		"metadata": {"labels": {"a": "b"}, "annotations": {"c": "d"}},
		"counters": {"rooms": {"count": "0", "capacity": "9007199254740993"}}, "lists": {"players": {"values": ["p"], "capacity": "10"}}}`
)

func parseJSON(t *testing.T, text string) (value any) {
	t.Helper()
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	must(t, decoder.Decode(&value))
	return value
}

func TestRequestsConvert(t *testing.T) {
	bodies := make(chan string, 1)
	config := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/proxy/apis/allocation.agones.dev/v1/namespaces/default/gameserverallocations" {
			t.Errorf("got the path %s", r.URL.Path)
		}
		body, _ := io.ReadAll(r.Body)
		bodies <- string(body)
		answer(w, http.StatusCreated, allocated)
	})
	config.Host += "/proxy"
	client := newClient(t, config)
	for name, c := range conversions {
		_, err := client.Allocate(t.Context(), request(t, c.request))
		must(t, err)
		got := <-bodies
		want := `{"apiVersion": "allocation.agones.dev/v1", "kind": "GameServerAllocation", "spec": {` + c.spec + `}}`
		if !reflect.DeepEqual(parseJSON(t, got), parseJSON(t, want)) {
			t.Errorf("%s: sent\n%s\nwant\n%s", name, got, want)
		}
	}
}

func TestReplyConverts(t *testing.T) {
	for status, reply := range map[string]string{fullStatus: fullReply, allocated: `{"gameServerName": "gs-1"}`} {
		client := newClient(t, serve(t, func(w http.ResponseWriter, _ *http.Request) { answer(w, http.StatusCreated, status) }))
		got, err := client.Allocate(t.Context(), anyServer())
		must(t, err)
		want := new(allocationpb.AllocationResponse)
		must(t, protojson.Unmarshal([]byte(reply), want))
		if !proto.Equal(got, want) {
			t.Errorf("got %v\nwant %v", got, want)
		}
	}
}

// A field or an enum value that the proto file gains fails this test until an example above has it.
func TestExamplesCoverTheProtoFile(t *testing.T) {
	reply := new(allocationpb.AllocationResponse)
	must(t, protojson.Unmarshal([]byte(fullReply), reply))
	seen := map[protoreflect.FullName]bool{}
	noteUse(t, reply, seen)
	for _, c := range conversions {
		noteUse(t, request(t, c.request), seen)
	}
	wantCovered(t, reply.ProtoReflect().Descriptor(), seen)
	wantCovered(t, anyServer().ProtoReflect().Descriptor(), seen)
}

func noteUse(t *testing.T, message proto.Message, seen map[protoreflect.FullName]bool) {
	must(t, protorange.Range(message.ProtoReflect(), func(at protopath.Values) error {
		last := at.Index(-1)
		if field := last.Step.FieldDescriptor(); field != nil {
			seen[field.FullName()] = true
			if field.Enum() != nil {
				seen[field.Enum().Values().ByNumber(last.Value.Enum()).FullName()] = true
			}
		}
		return nil
	}))
}

func wantCovered(t *testing.T, message protoreflect.MessageDescriptor, seen map[protoreflect.FullName]bool) {
	for i := range message.Fields().Len() {
		field := message.Fields().Get(i)
		if !seen[field.FullName()] {
			t.Errorf("no example has the field %s", field.FullName())
		}
		if field.IsMap() {
			field = field.MapValue()
		}
		if field.Message() != nil {
			wantCovered(t, field.Message(), seen)
		}
		for j := 1; field.Enum() != nil && j < field.Enum().Values().Len(); j++ { // 0 is what an absent field has
			if name := field.Enum().Values().Get(j).FullName(); !seen[name] {
				t.Errorf("no example has the value %s", name)
			}
		}
	}
}

func refusingServer(t *testing.T) http.HandlerFunc {
	return func(http.ResponseWriter, *http.Request) { t.Error("the request was sent") }
}

func unknownField(number protowire.Number) []byte {
	return protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), []byte{8, 1})
}

func TestUnknownFieldIsRefusedAtAnyDepth(t *testing.T) {
	client := newClient(t, serve(t, refusingServer(t)))
	for _, c := range conversions {
		req := request(t, c.request)
		var messages []protoreflect.Message
		must(t, protorange.Range(req.ProtoReflect(), func(at protopath.Values) error {
			if message, ok := at.Index(-1).Value.Interface().(protoreflect.Message); ok {
				messages = append(messages, message)
			}
			return nil
		}))
		for _, message := range messages {
			message.SetUnknown(unknownField(99))
			_, err := client.Allocate(t.Context(), req)
			wantStatus(t, err, wire.InvalidCode, "has the unknown field 99")
			message.SetUnknown(nil)
		}
	}
}

func TestWhatCannotBeCarriedIsNamed(t *testing.T) {
	client := newClient(t, serve(t, refusingServer(t)))
	players := new(allocationpb.GameServerSelector)
	must(t, proto.Unmarshal(unknownField(3), players))
	for want, req := range map[string]*allocationpb.AllocationRequest{
		"request.gameServerSelectors[1] has the removed players filter": {GameServerSelectors: []*allocationpb.GameServerSelector{{}, players}},
		"request.scheduling has the unknown value 7":                    {Scheduling: 7},
		"request.priorities[0].order has the unknown value 2":           {Priorities: []*allocationpb.Priority{{Order: 2}}},
		`request.metadata.annotations["a"] has text that is not UTF-8`: {
			Metadata: &allocationpb.MetaPatch{Annotations: map[string]string{"a": "\xff"}},
		},
		"has a key that is not UTF-8": {Lists: map[string]*allocationpb.ListAction{"\xff": {}}},
	} {
		req.Namespace = "default"
		_, err := client.Allocate(t.Context(), req)
		wantStatus(t, err, wire.InvalidCode, want)
	}
}

func TestNamespaceCannotChangeThePath(t *testing.T) {
	client := newClient(t, serve(t, refusingServer(t)))
	for _, req := range []*allocationpb.AllocationRequest{nil, {}, {Namespace: ".."}, {Namespace: "a/b"}, {Namespace: "a?b"}} {
		_, err := client.Allocate(t.Context(), req)
		wantMeaning(t, err, wire.NoCapacity, wire.NoServerMessage)
	}
}
