package kube

import (
	"fmt"
	"strings"
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/internal/wire"
)

// playersField is the number of a selector's player filter, which Agones has removed.
const playersField = 3

// checkConvertible refuses what convertRequest would drop or change, since
// that could widen the request.
func checkConvertible(req *allocationpb.AllocationRequest) error {
	return protorange.Range(req.ProtoReflect(), func(at protopath.Values) error {
		fault := conversionFault(at)
		if fault == "" {
			return nil
		}
		where := "request" + strings.TrimSuffix(at.Path[1:].String(), ".?")
		return fmt.Errorf("%s %s, which a %s cannot carry", where, fault, kind)
	})
}

// conversionFault says what is wrong with the last value of the path, if anything.
func conversionFault(at protopath.Values) string {
	last := at.Index(-1)
	if last.Step.Kind() == protopath.UnknownAccessStep {
		number, _, _ := protowire.ConsumeTag(last.Value.Bytes())
		_, inSelector := at.Index(-2).Value.Message().Interface().(*allocationpb.GameServerSelector)
		if inSelector && number == playersField {
			return "has the removed players filter"
		}
		return fmt.Sprintf("has the unknown field %d", number)
	}
	if last.Step.Kind() == protopath.MapIndexStep && !utf8.ValidString(last.Step.MapIndex().String()) {
		return "has a key that is not UTF-8"
	}
	switch value := last.Value.Interface().(type) {
	case string:
		if !utf8.ValidString(value) {
			return "has text that is not UTF-8"
		}
	case protoreflect.EnumNumber:
		if last.Step.FieldDescriptor().Enum().Values().ByNumber(value) == nil {
			return fmt.Sprintf("has the unknown value %d", value)
		}
	}
	return ""
}

// convertRequest keeps the deprecated selectors in their own fields, so that
// Agones chooses between the forms, and names them in its errors, as its allocator does.
func convertRequest(req *allocationpb.AllocationRequest) allocationSpec {
	setting := req.GetMultiClusterSetting()
	patch := wire.Patch(req)
	spec := allocationSpec{
		MultiClusterSetting: multiClusterSetting{
			Enabled:        setting.GetEnabled(),
			PolicySelector: labelSelector{MatchLabels: setting.GetPolicySelector().GetMatchLabels()},
		},
		Preferred:  convertSlice(req.GetPreferredGameServerSelectors(), convertSelector),
		Selectors:  convertSlice(req.GetGameServerSelectors(), convertSelector),
		Scheduling: req.GetScheduling().String(),
		Priorities: convertSlice(req.GetPriorities(), convertPriority),
		Metadata:   metadata{Labels: patch.GetLabels(), Annotations: patch.GetAnnotations()},
		Counters:   convertMap(req.GetCounters(), convertCounterAction),
		Lists:      convertMap(req.GetLists(), convertListAction),
	}
	if required := req.GetRequiredGameServerSelector(); required != nil {
		spec.Required = new(convertSelector(required))
	}
	return spec
}

var gameServerStates = map[allocationpb.GameServerSelector_GameServerState]string{
	allocationpb.GameServerSelector_READY:     "Ready",
	allocationpb.GameServerSelector_ALLOCATED: "Allocated",
}

func convertSelector(s *allocationpb.GameServerSelector) selector {
	return selector{
		MatchLabels:      s.GetMatchLabels(),
		MatchExpressions: convertSlice(s.GetMatchExpressions(), convertExpression),
		GameServerState:  gameServerStates[s.GetGameServerState()],
		Counters:         convertMap(s.GetCounters(), convertCounterSelector),
		Lists:            convertMap(s.GetLists(), convertListSelector),
	}
}

func convertExpression(e *allocationpb.LabelMatchExpressions) expression {
	return expression{Key: e.GetKey(), Operator: e.GetOperator().String(), Values: e.GetValues()}
}

func convertCounterSelector(s *allocationpb.CounterSelector) counterSelector {
	return counterSelector{
		MinCount:     s.GetMinCount(),
		MaxCount:     s.GetMaxCount(),
		MinAvailable: s.GetMinAvailable(),
		MaxAvailable: s.GetMaxAvailable(),
	}
}

func convertListSelector(s *allocationpb.ListSelector) listSelector {
	return listSelector{ContainsValue: s.GetContainsValue(), MinAvailable: s.GetMinAvailable(), MaxAvailable: s.GetMaxAvailable()}
}

func convertPriority(p *allocationpb.Priority) priority {
	return priority{Type: p.GetType().String(), Key: p.GetKey(), Order: p.GetOrder().String()}
}

func convertCounterAction(a *allocationpb.CounterAction) counterAction {
	converted := counterAction{Amount: optionalInt(a.GetAmount()), Capacity: optionalInt(a.GetCapacity())}
	if action := a.GetAction(); action != nil {
		converted.Action = &action.Value
	}
	return converted
}

func convertListAction(a *allocationpb.ListAction) listAction {
	return listAction{AddValues: a.GetAddValues(), DeleteValues: a.GetDeleteValues(), Capacity: optionalInt(a.GetCapacity())}
}

func optionalInt(wrapper *wrapperspb.Int64Value) *int64 {
	if wrapper == nil {
		return nil
	}
	return &wrapper.Value
}

func convertSlice[From, To any](items []From, convert func(From) To) []To {
	converted := make([]To, len(items))
	for i, item := range items {
		converted[i] = convert(item)
	}
	return converted
}

func convertMap[From, To any](items map[string]From, convert func(From) To) map[string]To {
	converted := make(map[string]To, len(items))
	for name, item := range items {
		converted[name] = convert(item)
	}
	return converted
}
