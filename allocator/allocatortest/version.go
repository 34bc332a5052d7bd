package allocatortest

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"

	"google.golang.org/protobuf/proto"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
)

// version is the minor number of a release of Agones 1.
type version int

// The first release that has each feature by default.
const (
	allocatedSelectorsSince version = 26
	replyMetadataSince      version = 33
	healthSince             version = 42
	matchExpressionsSince   version = 59
)

const defaultVersion = "1.60"

var versionPattern = regexp.MustCompile(`^v?1\.(\d+)(\.\d+)?$`)

func parseVersion(text string) (version, error) {
	match := versionPattern.FindStringSubmatch(text)
	if match == nil {
		return 0, fmt.Errorf(`it needs a version such as "1.41", got WithVersion(%q)`, text)
	}
	minor, err := strconv.Atoi(match[1])
	return version(minor), err
}

// understood returns req without the fields that the release ignores.
func (v version) understood(req *allocationpb.AllocationRequest) *allocationpb.AllocationRequest {
	if v >= matchExpressionsSince {
		return req
	}
	req = proto.CloneOf(req)
	selectors := slices.Concat(req.GetGameServerSelectors(), req.GetPreferredGameServerSelectors())
	if required := req.GetRequiredGameServerSelector(); required != nil {
		selectors = append(selectors, required)
	}
	for _, selector := range selectors {
		selector.MatchExpressions = nil
		if v < allocatedSelectorsSince {
			selector.GameServerState = allocationpb.GameServerSelector_READY
		}
	}
	return req
}
