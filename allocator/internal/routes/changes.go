package routes

import (
	"fmt"
	"slices"
	"strings"

	"github.com/allocrouter/allocrouter/internal/policydiff"
	"github.com/allocrouter/allocrouter/internal/target"
)

// maxChanges keeps the log line of a large reload readable.
const maxChanges = 20

// announce logs what is new in next, which is in force.
func (f *Follower) announce(previous, next *Snapshot) {
	log := f.config.Logger
	known := map[string]bool{}
	for _, problem := range previous.Problems {
		known[problem.Error()] = true
	}
	for _, problem := range next.Problems {
		if !known[problem.Error()] {
			known[problem.Error()] = true
			log.Warn("configuration problem", "error", problem)
		}
	}
	if next.Stale == nil {
		log.Info("configuration loaded", "policies", len(next.Routes), "problems", len(next.Problems),
			"hash", next.Hash, "changes", changes(previous, next))
	} else if previous.Stale == nil {
		log.Warn("configuration is stale; routing goes on with the last good state", "error", next.Stale)
	}
}

// hash covers the settings and the policies, in any order. It leaves out the
// Secrets, since replicas may each have a certificate of their own.
func hash(settings string, s *Snapshot) string {
	lines := []string{settings}
	for _, route := range s.All() {
		lines = append(lines, fmt.Sprintf("%q %q", route.name(), policydiff.Fields(&route.Policy)))
	}
	slices.Sort(lines)
	return policydiff.Digest([]byte(strings.Join(lines, "\n")))
}

func (r *Route) name() string {
	return strings.TrimPrefix(r.Policy.Namespace+"/"+r.Policy.Name, "/")
}

// changes has a line for each policy that differs, such as "games/eu: weight 100 to 0".
func changes(previous, next *Snapshot) []string {
	lines := []string{}
	for _, route := range next.All() {
		old := previous.byID[route.id()]
		if route == next.Local {
			old = previous.Local
		}
		if change := describeChange(old, route); change != "" {
			lines = append(lines, route.name()+": "+change)
		}
	}
	for _, old := range previous.Routes {
		if next.byID[old.id()] == nil {
			lines = append(lines, old.name()+": removed")
		}
	}
	if len(lines) > maxChanges {
		return append(lines[:maxChanges], fmt.Sprintf("and %d more", len(lines)-maxChanges))
	}
	return lines
}

func describeChange(old, route *Route) string {
	if old == nil {
		return "added"
	}
	change := policydiff.Describe(&old.Policy, &route.Policy)
	if change == "" && !slices.EqualFunc(old.targets, route.targets, hasSameTLS) {
		return "its Secret changed"
	}
	return change
}

// hasSameTLS relies on the keyring, which returns the same configuration while a Secret is unchanged.
func hasSameTLS(a, b target.Target) bool { return a.TLS == b.TLS }
