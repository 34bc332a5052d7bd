package cli

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/allocrouter/allocrouter/examples/allocctl/internal/orphans"
)

type orphanList struct {
	Contexts []listedContext `json:"contexts"`
}

type listedContext struct {
	Context    string              `json:"context"`
	Marked     []orphans.Server    `json:"marked,omitempty"`
	Duplicates []orphans.Duplicate `json:"duplicates,omitempty"`
	Error      string              `json:"error,omitempty"`
}

func (l orphanList) failed() bool {
	return slices.ContainsFunc(l.Contexts, func(c listedContext) bool { return c.Error != "" })
}

func (l orphanList) text(out *output) {
	rows := [][]string{{"CONTEXT", "NAMESPACE", "SERVER", "STATE", "AGE", "ATTEMPT"}}
	for _, c := range l.Contexts {
		for _, s := range c.Marked {
			rows = append(rows, []string{c.Context, s.Namespace, s.Name, s.State, serverAge(s), cmp.Or(s.Attempt, "-")})
		}
	}
	if len(rows) > 1 {
		out.table(rows)
	}
	for _, c := range l.Contexts {
		for _, duplicate := range c.Duplicates {
			out.line("%s: the attempt %s is on %s", c.Context, duplicate.Attempt, serverNames(duplicate.Servers))
		}
		if c.Error != "" {
			out.line("%s: failed: %s", c.Context, c.Error)
			continue
		}
		out.line("%s: %d marked", c.Context, len(c.Marked))
	}
}

type reapReport struct {
	DryRun   bool            `json:"dryRun"`
	Contexts []reapedContext `json:"contexts"`
}

type reapedContext struct {
	Context string           `json:"context"`
	Servers []orphans.Result `json:"servers,omitempty"`
	Error   string           `json:"error,omitempty"`
}

func (r reapReport) failed() bool {
	return slices.ContainsFunc(r.Contexts, func(c reapedContext) bool { return c.Error != "" })
}

func (r reapReport) text(out *output) {
	rows := [][]string{{"CONTEXT", "NAMESPACE", "SERVER", "AGE", "ACTION", "REASON"}}
	for _, c := range r.Contexts {
		for _, s := range c.Servers {
			rows = append(rows, []string{c.Context, s.Namespace, s.Name, serverAge(s.Server), string(s.Action), s.Reason})
		}
	}
	if len(rows) > 1 {
		out.table(rows)
	}
	done := orphans.Deleted
	if r.DryRun {
		done = orphans.WouldDelete
	}
	for _, c := range r.Contexts {
		if c.Error != "" {
			out.line("%s: failed: %s", c.Context, c.Error)
			continue
		}
		out.line("%s: %s %d of %d marked", c.Context, done, c.count(done), len(c.Servers))
	}
}

func (c reapedContext) count(action orphans.Action) (n int) {
	for _, s := range c.Servers {
		if s.Action == action {
			n++
		}
	}
	return n
}

func serverAge(s orphans.Server) string {
	if s.LastAllocated.IsZero() {
		return "-"
	}
	return duration.HumanDuration(max(0, time.Since(s.LastAllocated)))
}

func serverNames(servers []orphans.Server) string {
	names := make([]string, len(servers))
	for i, s := range servers {
		names[i] = s.Namespace + "/" + s.Name
	}
	return strings.Join(names, " and ")
}
