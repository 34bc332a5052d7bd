package policy

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/allocrouter/allocrouter/internal/manifest"
)

// Files returns a Source of the policies in YAML or JSON files, in the order in
// which they are written. A folder stands for the .yaml, .yml and .json files
// directly in it. Manifests of other kinds are passed over.
//
// A change takes effect within about a second. A file that cannot be read at
// the start is Watch's error. Later, a broken file or policy keeps its last
// good version, and is reported among the Problems.
func Files(paths ...string) Source { return files(slices.Clone(paths)) }

type files []string

func (paths files) Watch(ctx context.Context, update func(Update)) error {
	found := false
	return manifest.Watch(ctx, paths, read, func(state manifest.State[Policy]) {
		found = found || len(state.Values) > 0
		// Most likely the wrong folder, until a policy has been seen there.
		if !found && len(state.Problems) == 0 {
			state.Problems = []error{fmt.Errorf("%s: holds no %s (in a folder, only its own .yaml, .yml and .json files are read)",
				strings.Join(paths, ", "), manifest.PolicyKind)}
		}
		update(Update{Policies: state.Values, Problems: state.Problems, Stale: state.Stale})
	})
}
