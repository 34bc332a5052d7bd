package target

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/allocrouter/allocrouter/policy"
)

// DefaultNamespace is the namespace of requests and policies that name none, unless the user sets another.
const DefaultNamespace = "default"

// Usable returns the policies that a Router follows, each with its namespace
// set, and why the others are left out.
func Usable(policies []policy.Policy, defaultNamespace string) (usable []policy.Policy, problems []error) {
	seen := make(map[[2]string]bool, len(policies))
	for _, p := range policies {
		p.Namespace = cmp.Or(p.Namespace, defaultNamespace)
		id := [2]string{p.Namespace, p.Name}
		err := p.Validate()
		if err == nil && seen[id] {
			err = errors.New("it is defined twice: an earlier policy has the same name")
		}
		if err != nil {
			problems = append(problems, Problem(p, err))
			continue
		}
		seen[id] = true
		usable = append(usable, p)
	}
	return usable, problems
}

// Problem names the policy that err is about.
func Problem(p policy.Policy, err error) error {
	return fmt.Errorf("policy %q in namespace %q: %w", p.Name, p.Namespace, err)
}
