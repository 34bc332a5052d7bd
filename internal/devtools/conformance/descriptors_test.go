package conformance_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
)

// agonesTypes is every field and enum value of Agones at commit 676cc64.
var agonesTypes = map[string]string{
	"AllocationRequest": `1 namespace string, 2 multiClusterSetting MultiClusterSetting,
		3 requiredGameServerSelector GameServerSelector, 4 preferredGameServerSelectors []GameServerSelector,
		5 scheduling SchedulingStrategy, 6 metaPatch MetaPatch, 7 metadata MetaPatch,
		8 gameServerSelectors []GameServerSelector, 9 priorities []Priority,
		10 counters map[string]CounterAction, 11 lists map[string]ListAction`,
	"SchedulingStrategy":  "0 Packed, 1 Distributed",
	"MultiClusterSetting": "1 enabled bool, 2 policySelector LabelSelector",
	"LabelSelector":       "1 matchLabels map[string]string",
	"MetaPatch":           "1 labels map[string]string, 2 annotations map[string]string",
	"GameServerSelector": `1 matchLabels map[string]string, 2 gameServerState GameServerState,
		4 counters map[string]CounterSelector, 5 lists map[string]ListSelector, 6 matchExpressions []LabelMatchExpressions`,
	"GameServerState":       "0 READY, 1 ALLOCATED",
	"LabelMatchExpressions": "1 key string, 2 operator Operator, 3 values []string",
	"Operator":              "0 In, 1 NotIn, 2 Exists, 3 DoesNotExist",
	"CounterSelector":       "1 minCount int64, 2 maxCount int64, 3 minAvailable int64, 4 maxAvailable int64",
	"ListSelector":          "1 containsValue string, 2 minAvailable int64, 3 maxAvailable int64",
	"Priority":              "1 type Type, 2 key string, 3 order Order",
	"Type":                  "0 Counter, 1 List",
	"Order":                 "0 Ascending, 1 Descending",
	"CounterAction":         "1 action StringValue, 2 amount Int64Value, 3 capacity Int64Value",
	"ListAction":            "1 addValues []string, 2 capacity Int64Value, 3 deleteValues []string",
	"AllocationResponse": `2 gameServerName string, 3 ports []GameServerStatusPort, 4 address string,
		8 addresses []GameServerStatusAddress, 5 nodeName string, 6 source string, 7 metadata optional GameServerMetadata,
		9 counters map[string]CounterStatus, 10 lists map[string]ListStatus`,
	"GameServerStatusPort":    "1 name string, 2 port int32",
	"GameServerStatusAddress": "1 type string, 2 address string",
	"GameServerMetadata":      "1 labels map[string]string, 2 annotations map[string]string",
	"CounterStatus":           "1 count Int64Value, 2 capacity Int64Value",
	"ListStatus":              "1 values []string, 2 capacity Int64Value",
}

var ourFile = new(allocationpb.AllocationRequest).ProtoReflect().Descriptor().ParentFile()

func TestOurMessagesHaveAgonesFields(t *testing.T) {
	ours := map[protoreflect.Name][]string{}
	describe(ourFile.Messages(), ours)
	for name, fields := range agonesTypes {
		got := strings.Join(ours[protoreflect.Name(name)], ", ")
		want := strings.Join(strings.Fields(fields), " ")
		if got != want {
			t.Errorf("%s:\n got %s\nwant %s", name, got, want)
		}
		delete(ours, protoreflect.Name(name))
	}
	if len(ours) > 0 {
		t.Errorf("Agones has no %v", slices.Sorted(maps.Keys(ours)))
	}
}

func describe(messages protoreflect.MessageDescriptors, types map[protoreflect.Name][]string) {
	for i := range messages.Len() {
		message := messages.Get(i)
		if message.IsMapEntry() {
			continue
		}
		for j := range message.Fields().Len() {
			field := message.Fields().Get(j)
			types[message.Name()] = append(types[message.Name()], fmt.Sprintf("%d %s %s", field.Number(), field.JSONName(), typeOf(field)))
		}
		for j := range message.Enums().Len() {
			enum := message.Enums().Get(j)
			for k := range enum.Values().Len() {
				value := enum.Values().Get(k)
				types[enum.Name()] = append(types[enum.Name()], fmt.Sprintf("%d %s", value.Number(), value.Name()))
			}
		}
		describe(message.Messages(), types)
	}
}

func typeOf(field protoreflect.FieldDescriptor) string {
	name := field.Kind().String()
	if field.Message() != nil {
		name = string(field.Message().Name())
	} else if field.Enum() != nil {
		name = string(field.Enum().Name())
	}
	switch {
	case field.IsMap():
		return "map[" + typeOf(field.MapKey()) + "]" + typeOf(field.MapValue())
	case field.IsList():
		return "[]" + name
	case field.HasOptionalKeyword():
		return "optional " + name
	}
	return name
}
