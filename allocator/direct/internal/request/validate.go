package request

import (
	"fmt"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"
	"google.golang.org/protobuf/reflect/protoreflect"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/direct/internal/gameserver"
	"github.com/allocrouter/allocrouter/internal/wire"
)

// The bounds of an error's text, which quotes the request.
const (
	maxFaults       = 32
	maxMessageBytes = 4096
)

// faults are named by their paths in the GameServerAllocation resource, as Agones names them.
type faults struct{ list field.ErrorList }

func (f *faults) add(errs ...*field.Error) { f.list = append(f.list, errs...) }

func validate(message *allocationpb.AllocationRequest) error {
	if err := wire.CheckCounts(message); err != nil {
		return err
	}
	if err := checkEncoding(message); err != nil {
		return err
	}
	var f faults
	spec := field.NewPath("spec")
	f.checkSelector(spec.Child("required"), message.GetRequiredGameServerSelector())
	for i, selector := range message.GetPreferredGameServerSelectors() {
		f.checkSelector(spec.Child("preferred").Index(i), selector)
	}
	for i, selector := range message.GetGameServerSelectors() {
		f.checkSelector(spec.Child("selectors").Index(i), selector)
	}
	for i, priority := range message.GetPriorities() {
		if priority.GetKey() == "" {
			f.add(field.Required(spec.Child("priorities").Index(i).Child("key"), "name a counter or a list"))
		}
	}
	for name, action := range message.GetCounters() {
		path := spec.Child("counters").Key(name)
		f.checkNotNegative(path.Child("amount"), action.GetAmount().GetValue())
		f.checkNotNegative(path.Child("capacity"), action.GetCapacity().GetValue())
		if (action.GetAction() == nil) != (action.GetAmount() == nil) {
			f.add(field.Required(path, "action and amount must come together"))
		}
	}
	for name, action := range message.GetLists() {
		f.checkNotNegative(spec.Child("lists").Key(name).Child("capacity"), action.GetCapacity().GetValue())
	}
	f.checkMetadata(spec.Child("metadata"), wire.Patch(message))
	if len(f.list) == 0 {
		return nil
	}
	text := f.list[:min(len(f.list), maxFaults)].ToAggregate().Error()
	return fmt.Errorf("GameServerAllocation is invalid: %s", wire.Shorten(text, maxMessageBytes))
}

// checkEncoding refuses a field that we do not know, and text that is not UTF-8. Either would be dropped or changed without a word.
func checkEncoding(message *allocationpb.AllocationRequest) error {
	if _, err := proto.Marshal(message); err != nil {
		return err
	}
	return protorange.Range(message.ProtoReflect(), func(values protopath.Values) error {
		if m, ok := values.Index(-1).Value.Interface().(protoreflect.Message); ok && len(m.GetUnknown()) > 0 {
			return fmt.Errorf("%.200v has a field that this allocator does not know, such as the removed player filter", values.Path)
		}
		return nil
	})
}

func (f *faults) checkSelector(path *field.Path, selector *allocationpb.GameServerSelector) {
	labels := &metav1.LabelSelector{MatchLabels: selector.GetMatchLabels()}
	for _, expression := range selector.GetMatchExpressions() {
		operator, known := allocationpb.LabelMatchExpressions_Operator_name[int32(expression.GetOperator())]
		if !known {
			operator = string(metav1.LabelSelectorOpIn)
		}
		labels.MatchExpressions = append(labels.MatchExpressions, metav1.LabelSelectorRequirement{
			Key: expression.GetKey(), Operator: metav1.LabelSelectorOperator(operator), Values: expression.GetValues(),
		})
	}
	f.add(metavalidation.ValidateLabelSelector(labels, metavalidation.LabelSelectorValidationOptions{}, path.Child("labelSelector"))...)
	for name, bounds := range selector.GetCounters() {
		f.checkBounds(path.Child("counters").Key(name), "Count", bounds.GetMinCount(), bounds.GetMaxCount())
		f.checkBounds(path.Child("counters").Key(name), "Available", bounds.GetMinAvailable(), bounds.GetMaxAvailable())
	}
	for name, bounds := range selector.GetLists() {
		f.checkBounds(path.Child("lists").Key(name), "Available", bounds.GetMinAvailable(), bounds.GetMaxAvailable())
	}
}

func (f *faults) checkBounds(path *field.Path, what string, lowest, highest int64) {
	f.checkNotNegative(path.Child("min"+what), lowest)
	f.checkNotNegative(path.Child("max"+what), highest)
	if highest != 0 && highest < lowest {
		f.add(field.Invalid(path, highest, fmt.Sprintf("max%s must be 0, or at least min%s, which is %d", what, what, lowest)))
	}
}

func (f *faults) checkNotNegative(path *field.Path, n int64) {
	f.add(apivalidation.ValidateNonnegativeField(n, path)...)
}

func (f *faults) checkMetadata(path *field.Path, patch *allocationpb.MetaPatch) {
	f.add(metavalidation.ValidateLabels(patch.GetLabels(), path.Child("labels"))...)
	f.add(apivalidation.ValidateAnnotations(patch.GetAnnotations(), path.Child("annotations"))...)
	if _, ok := patch.GetAnnotations()[gameserver.RecordAnnotation]; ok {
		f.add(field.Forbidden(path.Child("annotations").Key(gameserver.RecordAnnotation), "only the allocator writes it"))
	}
}
