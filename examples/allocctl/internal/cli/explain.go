package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/allocrouter/allocrouter/examples/internal/sources"
	"github.com/allocrouter/allocrouter/internal/order"
	"github.com/allocrouter/allocrouter/internal/wire"
	"github.com/allocrouter/allocrouter/policy"
)

type explainFlags struct {
	routing
	from          sources.Flags
	waited        time.Duration
	compare, down []string
}

func explainCommand(out *output) *cobra.Command {
	var f explainFlags
	cmd := &cobra.Command{
		Use:   "explain",
		Short: "Show the order of clusters for a request, without asking any",
		Long: `Show the order in which a request tries the clusters, and why each other policy
is left out. Clusters of one rank are drawn at random; a share is the chance of
going first among them. A running router also moves those that are down or full
to the end. With --down or --compare, also show where the traffic would move.`,
		Example: `  allocctl explain --policies policies/
  allocctl explain --policies policies/ --prefer region=us,eu --only
  allocctl explain --policies policies/ --down eu-west
  allocctl explain --kubernetes --compare proposed/ -f gameserverallocation.yaml`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			e, err := f.run(cmd.Context(), cmd.InOrStdin())
			if err != nil {
				return err
			}
			out.show(e)
			return exitError{e.exitCode()}
		},
	}
	flags := cmd.Flags()
	f.from.Register(flags)
	f.register(cmd)
	flags.DurationVar(&f.waited, "waited", 0, "with --latency: how long the request has waited, which decides its limit")
	flags.StringSliceVar(&f.down, "down", nil, "show where the traffic goes while these `clusters` are down or full")
	flags.StringSliceVar(&f.compare, "compare", nil, "`files` or folders of proposed policies, to show what they would change")
	return cmd
}

func (f *explainFlags) run(ctx context.Context, stdin io.Reader) (*explanation, error) {
	req, err := f.orderRequest(stdin)
	if err != nil {
		return nil, err
	}
	current, err := explainSource(ctx, f.from, req, f.waited)
	if err != nil {
		return nil, err
	}
	if len(f.compare) > 0 {
		current.Proposed, err = explainSource(ctx, sources.Flags{Policies: f.compare}, req, f.waited)
		if err != nil {
			return nil, fmt.Errorf("--compare: %w", err)
		}
	}
	if len(f.compare)+len(f.down) > 0 {
		current.WhatIf, err = newWhatIf(current, f.down)
	}
	return current, err
}

func (f *explainFlags) orderRequest(stdin io.Reader) (order.Request, error) {
	req, err := f.request(stdin)
	if err != nil {
		return order.Request{}, err
	}
	options, err := f.options()
	if err != nil {
		return order.Request{}, err
	}
	if f.waited < 0 || f.waited > 0 && options.Latency == nil {
		return order.Request{}, errors.New("--waited needs --latency, and cannot be negative")
	}
	return order.Request{
		Namespace:     req.GetNamespace(),
		Selector:      req.GetMultiClusterSetting().GetPolicySelector().GetMatchLabels(),
		Options:       &options,
		OnlyBackfills: wire.OnlyBackfills(wire.Selectors(req)),
	}, nil
}

// explanation is what one set of policies does with a request.
type explanation struct {
	Order    []place   `json:"order"`
	WhyNone  string    `json:"whyNone,omitempty"`
	LeftOut  []leftOut `json:"leftOut,omitempty"`
	Problems []string  `json:"problems,omitempty"`
	// Proposed is the same for the policies of --compare.
	Proposed *explanation `json:"proposed,omitempty"`
	WhatIf   *whatIf      `json:"whatIf,omitempty"`

	policies []policy.Policy
	table    *order.Table
	query    order.Query
	reason   wire.Reason // of WhyNone
}

type place struct {
	Rank      int      `json:"rank"`
	Cluster   string   `json:"cluster"`
	Policy    string   `json:"policy"`
	Preferred string   `json:"preferred,omitempty"`
	Priority  int32    `json:"priority"`
	Weight    int64    `json:"weight"`
	Share     float64  `json:"share"`
	MaxShare  float64  `json:"maxShare,omitempty"`
	Endpoints []string `json:"endpoints,omitempty"`
}

type leftOut struct {
	Policy string `json:"policy"`
	Reason string `json:"reason"`
}

func explainSource(ctx context.Context, from sources.Flags, req order.Request, waited time.Duration) (*explanation, error) {
	source, _, err := from.Open()
	if err != nil {
		return nil, err
	}
	policies, problems, err := loadPolicies(ctx, source)
	if err != nil {
		return nil, err
	}
	table := order.NewTable(policies)
	e := &explanation{Order: []place{}, Problems: messages(problems), policies: policies, table: table, query: table.Query(req, waited)}
	places, reasons := table.Explain(e.query)
	for _, at := range places {
		e.Order = append(e.Order, e.newPlace(at, req.Options))
	}
	for i, p := range policies {
		if reason, ok := reasons[i]; ok {
			e.LeftOut = append(e.LeftOut, leftOut{qualified(p), reason})
		}
	}
	if len(places) == 0 {
		e.reason, e.WhyNone = table.WhyNoCluster(req)
	}
	return e, nil
}

func (e *explanation) newPlace(at order.Place, options *wire.Options) place {
	p := e.policies[at.Policy]
	made := place{
		Rank:      at.Rank,
		Cluster:   p.Cluster(),
		Policy:    qualified(p),
		Priority:  p.Priority,
		Weight:    at.Weight,
		Share:     at.Share,
		Endpoints: p.Endpoints,
	}
	if limit := e.query.MaxShare(&p); limit < 1 {
		made.MaxShare = limit
	}
	switch {
	case at.Choice > 0 && len(e.query.Tied) > 0:
		made.Preferred = "within " + options.Latency.Steps[at.Choice-1].Limit.String()
	case at.Choice > 0:
		made.Preferred = e.query.Prefer[at.Choice-1]
	}
	return made
}

// exitCode is what the request would end in, after the proposed change and with the clusters down.
func (e *explanation) exitCode() exitCode {
	after := cmp.Or(e.Proposed, e)
	switch {
	case after.reason == wire.NoRegion:
		return exitNoRegion
	case len(after.Order) == 0:
		return exitNoPolicy
	case e.WhatIf != nil && e.WhatIf.Unserved.After > 0:
		return exitUnavailable
	default:
		return exitOK
	}
}

func (e *explanation) text(out *output) {
	if e.Proposed != nil {
		out.line("Current policies:")
	}
	e.orderText(out)
	if e.Proposed != nil {
		out.line("")
		out.line("Proposed policies:")
		e.Proposed.orderText(out)
	}
	if e.WhatIf != nil {
		out.line("")
		e.WhatIf.text(out, e.Proposed != nil)
	}
}

func (e *explanation) orderText(out *output) {
	rows := [][]string{{"RANK", "CLUSTER", "SHARE", "POLICY", "PREFERRED", "PRIORITY", "WEIGHT", "ENDPOINTS"}}
	for _, p := range e.Order {
		rows = append(rows, []string{
			fmt.Sprint(p.Rank), p.Cluster, percent(p.Share), p.Policy, cmp.Or(p.Preferred, "-"),
			fmt.Sprint(p.Priority), fmt.Sprint(p.Weight), cmp.Or(strings.Join(p.Endpoints, ","), wire.LocalSource),
		})
	}
	switch {
	case e.reason == wire.NoRegion:
		out.line("no region: %s", e.WhyNone)
	case len(e.Order) == 0:
		out.line("no policy: %s", e.WhyNone)
	default:
		out.table(rows)
	}
	for _, p := range e.Order {
		if p.MaxShare > 0 {
			out.line("capped: %s: its max-share is %s", p.Policy, percent(p.MaxShare))
		}
	}
	for _, l := range e.LeftOut {
		out.line("left out: %s: %s", l.Policy, l.Reason)
	}
	for _, problem := range e.Problems {
		out.line("left out: %s", problem)
	}
}

func percent(fraction float64) string { return fmt.Sprintf("%.3g%%", 100*fraction) }
