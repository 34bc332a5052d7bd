package allocatortest

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/internal/wire"
)

// Kubernetes' rules for labels and annotations.
const (
	maxNameLength      = 63
	maxPrefixLength    = 253
	maxAnnotationBytes = 256 << 10
)

const nameCharacters = "-_.0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"

var prefixPattern = regexp.MustCompile(`^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$`)

// validate returns the first thing for which Agones would refuse req, where Agones
// lists them all. It names the field as Agones does, in words of its own.
func validate(req *allocationpb.AllocationRequest) error {
	// Agones checks the deprecated selectors even when it does not use them.
	err := validateSelector(req.GetRequiredGameServerSelector())
	if err != nil {
		return fmt.Errorf("spec.required.%w", err)
	}
	return cmp.Or(
		validateSelectors("preferred", req.GetPreferredGameServerSelectors()),
		validateSelectors("selectors", req.GetGameServerSelectors()),
		validateActions(req),
		validatePatch(wire.Patch(req)))
}

func validateSelectors(field string, selectors []*allocationpb.GameServerSelector) error {
	for i, selector := range selectors {
		if err := validateSelector(selector); err != nil {
			return fmt.Errorf("spec.%s[%d].%w", field, i, err)
		}
	}
	return nil
}

func validateSelector(selector *allocationpb.GameServerSelector) error {
	if err := validateLabels("labelSelector", selector.GetMatchLabels()); err != nil {
		return err
	}
	for _, e := range selector.GetMatchExpressions() {
		if !isExpression(e) {
			return fmt.Errorf("labelSelector: Invalid value: %q %v %q is not an expression", e.GetKey(), e.GetOperator(), e.GetValues())
		}
	}
	for name, c := range selector.GetCounters() {
		if !isRange(c.GetMinCount(), c.GetMaxCount()) || !isRange(c.GetMinAvailable(), c.GetMaxAvailable()) {
			return fmt.Errorf("counters[%s]: Invalid value: a bound is negative, or a maximum is below its minimum", name)
		}
	}
	for name, l := range selector.GetLists() {
		if !isRange(l.GetMinAvailable(), l.GetMaxAvailable()) {
			return fmt.Errorf("lists[%s]: Invalid value: a bound is negative, or the maximum is below the minimum", name)
		}
	}
	return nil
}

func validateActions(req *allocationpb.AllocationRequest) error {
	for i, priority := range req.GetPriorities() {
		if priority.GetKey() == "" {
			return fmt.Errorf("spec.priorities[%d]: Invalid value: it has no key", i)
		}
	}
	for name, c := range req.GetCounters() {
		if c.GetAmount().GetValue() < 0 || c.GetCapacity().GetValue() < 0 {
			return fmt.Errorf("spec.counters[%s]: Invalid value: the amount or the capacity is negative", name)
		}
		if (c.GetAction() == nil) != (c.GetAmount() == nil) {
			return fmt.Errorf("spec.counters[%s]: Invalid value: an action and an amount need each other", name)
		}
	}
	for name, l := range req.GetLists() {
		if l.GetCapacity().GetValue() < 0 {
			return fmt.Errorf("spec.lists[%s].capacity: Invalid value: it is negative", name)
		}
	}
	return nil
}

func validatePatch(patch *allocationpb.MetaPatch) error {
	for key := range patch.GetAnnotations() {
		if !isKey(strings.ToLower(key)) {
			return fmt.Errorf("spec.metadata.annotations: Invalid value: %q is not a key", key)
		}
	}
	if size := annotationBytes(patch.GetAnnotations()); size > maxAnnotationBytes {
		return fmt.Errorf("spec.metadata.annotations: Too long: %d bytes, over %d", size, maxAnnotationBytes)
	}
	return validateLabels("spec.metadata.labels", patch.GetLabels())
}

func annotationBytes(annotations map[string]string) int {
	size := 0
	for key, value := range annotations {
		size += len(key) + len(value)
	}
	return size
}

func validateLabels(field string, labels map[string]string) error {
	for key, value := range labels {
		if !isKey(key) || isBadValue(value) {
			return fmt.Errorf("%s: Invalid value: %q=%q is not a label", field, key, value)
		}
	}
	return nil
}

func isExpression(e *allocationpb.LabelMatchExpressions) bool {
	if !isKey(e.GetKey()) || slices.ContainsFunc(e.GetValues(), isBadValue) {
		return false
	}
	switch e.GetOperator() {
	case allocationpb.LabelMatchExpressions_Exists, allocationpb.LabelMatchExpressions_DoesNotExist:
		return len(e.GetValues()) == 0
	default:
		return len(e.GetValues()) > 0
	}
}

func isKey(key string) bool {
	prefix, name, prefixed := strings.Cut(key, "/")
	if !prefixed {
		return isName(key)
	}
	return isName(name) && len(prefix) <= maxPrefixLength && prefixPattern.MatchString(prefix)
}

// isName uses no regular expression, which would be half of what a call costs the fake.
func isName(name string) bool {
	hasPlainEnds := name != "" && strings.Trim(name, "-_.") == name
	return len(name) <= maxNameLength && hasPlainEnds && strings.Trim(name, nameCharacters) == ""
}

func isBadValue(value string) bool   { return value != "" && !isName(value) }
func isRange(least, most int64) bool { return least >= 0 && (most == 0 || most >= least) }
