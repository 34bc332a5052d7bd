package decode_test

import (
	"bytes"
	"errors"
	"strconv"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/server/internal/decode"
	"github.com/allocrouter/allocrouter/internal/wire"
)

const (
	fullSelector = `{"matchLabels":{"a":"b"},"counters":{"c":{"minCount":1}},"lists":{"l":{"containsValue":"v"}},
		"matchExpressions":[{"key":"k","values":["1","2"]}]}`
	fullPatch = `{"labels":{"a":"b"},"annotations":{"c":"d"}}`
	// fullRequest has every list and map of a request.
	fullRequest = `{"namespace":"games","scheduling":"Distributed",
		"multiClusterSetting":{"enabled":true,"policySelector":{"matchLabels":{"a":"b"}}},
		"requiredGameServerSelector":` + fullSelector + `,"preferredGameServerSelectors":[` + fullSelector + `],
		"gameServerSelectors":[` + fullSelector + `,{}],"metadata":` + fullPatch + `,"metaPatch":` + fullPatch + `,
		"priorities":[{"key":"c"}],"counters":{"c":{"amount":1}},"lists":{"l":{"addValues":["a"],"deleteValues":["b"]}}}`
)

func marshal(t *testing.T, req *allocationpb.AllocationRequest) []byte {
	data, err := proto.Marshal(req)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func TestEntriesAreCountedAsTheRouterCountsThem(t *testing.T) {
	req := new(allocationpb.AllocationRequest)
	if err := protojson.Unmarshal([]byte(fullRequest), req); err != nil {
		t.Fatal(err)
	}
	req.ProtoReflect().SetUnknown([]byte{15<<3 | 2, 1, 'x'})
	list := req.GetLists()["l"]
	for i := range wire.MaxEntries - wire.CountEntries(req) {
		list.AddValues = append(list.AddValues, strconv.Itoa(i))
	}
	decoded, entries, err := decode.Request(marshal(t, req))
	if err != nil || !proto.Equal(decoded, req) || entries != wire.MaxEntries {
		t.Fatalf("a request at the limit changed, or got %v", err)
	}
	list.AddValues = append(list.AddValues, "one more")
	if _, _, err := decode.Request(marshal(t, req)); !errors.Is(err, wire.ErrTooManyEntries) {
		t.Errorf("got %v", err)
	}
}

func emptySelectors(field byte, n int) []byte { return bytes.Repeat([]byte{field<<3 | 2, 0}, n) }

func TestEachListOfSelectorsHasItsLimit(t *testing.T) {
	const preferred, current = 4, 8
	both := append(emptySelectors(preferred, wire.MaxSelectors), emptySelectors(current, wire.MaxSelectors)...)
	if _, _, err := decode.Request(both); err != nil {
		t.Error(err)
	}
	for _, field := range []byte{preferred, current} {
		if _, _, err := decode.Request(emptySelectors(field, wire.MaxSelectors+1)); !errors.Is(err, wire.ErrTooManySelectors) {
			t.Errorf("field %d: got %v", field, err)
		}
	}
}

func TestARefusedRequestIsNotExpanded(t *testing.T) {
	data := emptySelectors(8, 400_000)
	allocations := testing.AllocsPerRun(1, func() { _, _, _ = decode.Request(data) })
	if allocations > 10 {
		t.Errorf("it made %v allocations", allocations)
	}
}

func TestMalformedRequests(t *testing.T) {
	for name, data := range map[string][]byte{
		"cut off":            {8<<3 | 2, 5, 0},
		"cut off inside":     {8<<3 | 2, 2, 1<<3 | 2, 9},
		"text that is not":   {1<<3 | 2, 1, 0xff},
		"a field numbered 0": {0, 0},
	} {
		_, _, err := decode.Request(data)
		if err == nil || !strings.Contains(err.Error(), "not a valid protobuf message") {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
