package cli

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/allocrouter/allocrouter/examples/internal/sources"
	"github.com/allocrouter/allocrouter/internal/order"
	"github.com/allocrouter/allocrouter/internal/wire"
	"github.com/allocrouter/allocrouter/policy"
)

func explainCommand(out *output) *cobra.Command {
	var from sources.Flags
	var route routing
	cmd := &cobra.Command{
		Use:   "explain",
		Short: "Show the order of clusters for a request, without asking any",
		Long: `Show the order in which a request tries the clusters, and why each other policy
is left out. Clusters of one rank are drawn at random; a share is the chance of
going first among them. A running router also moves those that are down or full
to the end.`,
		Example: `  allocctl explain --policies policies/
  allocctl explain --policies policies/ --prefer region=us,eu --only
  allocctl explain --kubernetes -f gameserverallocation.yaml`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			req, err := route.request(cmd.InOrStdin())
			if err != nil {
				return err
			}
			preference, err := route.preference()
			if err != nil {
				return err
			}
			source, _, err := from.Open()
			if err != nil {
				return err
			}
			policies, problems, err := loadPolicies(cmd.Context(), source)
			if err != nil {
				return err
			}
			e := explain(policies, order.Query{
				Namespace: req.GetNamespace(), Selector: req.GetMultiClusterSetting().GetPolicySelector().GetMatchLabels(),
				Label: preference.Label, Prefer: preference.Values, Only: preference.Only,
			})
			e.Problems = problems
			if out.show(e); len(e.Order) == 0 {
				return exitError{exitNoPolicy}
			}
			return nil
		},
	}
	from.Register(cmd.Flags())
	route.register(cmd)
	return cmd
}

type explanation struct {
	Order    []place   `json:"order"`
	WhyNone  string    `json:"whyNone,omitempty"`
	LeftOut  []leftOut `json:"leftOut,omitempty"`
	Problems []string  `json:"problems,omitempty"`
}

type place struct {
	Rank      int      `json:"rank"`
	Cluster   string   `json:"cluster"`
	Policy    string   `json:"policy"`
	Preferred string   `json:"preferred,omitempty"`
	Priority  int32    `json:"priority"`
	Weight    int64    `json:"weight"`
	Share     float64  `json:"share"`
	Endpoints []string `json:"endpoints,omitempty"`
}

type leftOut struct {
	Policy string `json:"policy"`
	Reason string `json:"reason"`
}

func explain(policies []policy.Policy, query order.Query) *explanation {
	table := order.NewTable(policies)
	places, reasons := table.Explain(query)
	e := &explanation{Order: make([]place, len(places))}
	for i, at := range places {
		p := policies[at.Policy]
		e.Order[i] = place{Rank: at.Rank, Cluster: p.Cluster(), Policy: qualified(p), Priority: p.Priority, Weight: at.Weight, Share: at.Share, Endpoints: p.Endpoints}
		if at.Choice > 0 {
			e.Order[i].Preferred = query.Prefer[at.Choice-1]
		}
	}
	for i, p := range policies {
		if reason, ok := reasons[i]; ok {
			e.LeftOut = append(e.LeftOut, leftOut{qualified(p), reason})
		}
	}
	if len(places) == 0 {
		e.WhyNone = table.WhyNone(query)
	}
	return e
}

func (e *explanation) text(out *output) {
	rows := [][]string{{"RANK", "CLUSTER", "SHARE", "POLICY", "PREFERRED", "PRIORITY", "WEIGHT", "ENDPOINTS"}}
	for _, p := range e.Order {
		rows = append(rows, []string{
			fmt.Sprint(p.Rank), p.Cluster, fmt.Sprintf("%.3g%%", 100*p.Share), p.Policy, cmp.Or(p.Preferred, "-"),
			fmt.Sprint(p.Priority), fmt.Sprint(p.Weight), cmp.Or(strings.Join(p.Endpoints, ","), wire.LocalSource),
		})
	}
	if len(e.Order) == 0 {
		out.line("no policy: %s", e.WhyNone)
	} else {
		out.table(rows)
	}
	for _, l := range e.LeftOut {
		out.line("left out: %s: %s", l.Policy, l.Reason)
	}
	for _, problem := range e.Problems {
		out.line("left out: %s", problem)
	}
}
