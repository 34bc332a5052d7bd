package cli

import (
	"context"
	"crypto/x509"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/allocrouter/allocrouter/internal/order"
	"github.com/allocrouter/allocrouter/internal/wire"
	"github.com/allocrouter/allocrouter/policy"
	"github.com/allocrouter/allocrouter/transport"
)

const parallelChecks = 64

type checker struct {
	destination
	warnDays uint16
	strict   bool
}

func checkCommand(out *output) *cobra.Command {
	var c checker
	cmd := &cobra.Command{
		Use:   "check",
		Short: "Find where and why each endpoint fails, without allocating",
		Long: `Walk every endpoint of every policy through DNS, connect, TLS, our certificate
being accepted, and gRPC. Nothing is allocated. It warns of certificates that
expire soon and of policies that can never be chosen. A drained cluster, whose
policies all have weight 0, is checked too, but may be unreachable.`,
		Example: `  allocctl check --policies policies/
  allocctl check --kubernetes --strict -o json
  allocctl check --endpoint localhost:8443 --secrets-dir certs/clients/matchmaker`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			report, err := c.run(cmd.Context())
			if err != nil {
				return err
			}
			out.show(report)
			if !report.OK {
				return exitError{exitCheckFailed}
			}
			return nil
		},
	}
	c.register(cmd)
	cmd.Flags().Uint16Var(&c.warnDays, "warn-days", 30, "warn of a certificate that expires within this many `days`")
	cmd.Flags().BoolVar(&c.strict, "strict", false, "exit with 1 after a warning too")
	return cmd
}

type checkReport struct {
	OK bool `json:"ok"`
	// Problems are manifests that could not be read.
	Problems  []string         `json:"problems,omitempty"`
	Endpoints []*endpointCheck `json:"endpoints"`
}

type checkResult string

const (
	checkOK      checkResult = "ok"
	checkFailed  checkResult = "fail"
	checkSkipped checkResult = "skip"
	// checkDrained has a Fault if the cluster cannot be reached, which is expected during its maintenance.
	checkDrained checkResult = "drained"
)

type endpointCheck struct {
	Policy       string      `json:"policy,omitempty"`
	Endpoint     string      `json:"endpoint"`
	Result       checkResult `json:"result"`
	Fault        *fault      `json:"fault,omitempty"`
	Warnings     []string    `json:"warnings,omitempty"`
	ServerExpiry time.Time   `json:"serverCertificateExpiry,omitzero"`
	ClientExpiry time.Time   `json:"clientCertificateExpiry,omitzero"`
}

func (c *checker) run(ctx context.Context) (*checkReport, error) {
	loaded, err := c.load(ctx)
	if err != nil {
		return nil, err
	}
	policies, keyring := loaded.policies, &loaded.keyring
	report := &checkReport{Problems: messages(loaded.problems), Endpoints: []*endpointCheck{}}
	if len(policies)+len(loaded.problems) == 0 {
		report.Problems = append(report.Problems, "no GameServerAllocationPolicy was found")
	}
	table := order.NewTable(policies)

	var group errgroup.Group
	group.SetLimit(parallelChecks)
	for i, p := range policies {
		drained := isDrained(policies, p)
		warnings := messages(keyring.Warnings(p))
		if !drained {
			warnings = append(neverChosen(table, i, p), warnings...)
		}
		add := func(endpoint string, result checkResult) *endpointCheck {
			check := &endpointCheck{Endpoint: endpoint, Result: result, Warnings: slices.Clone(warnings)}
			if drained {
				check.Result = checkDrained
			}
			if c.endpoint == "" {
				check.Policy = qualified(p)
			}
			report.Endpoints = append(report.Endpoints, check)
			return check
		}
		targets, err := keyring.Targets(p)
		if err != nil {
			add(strings.Join(p.Endpoints, ","), checkFailed).Fault = faultOf(err)
		} else if len(targets) == 0 {
			add(wire.LocalSource, checkSkipped)
		}
		for _, t := range targets {
			check := add(t.Address, checkOK)
			group.Go(func() error { c.probe(ctx, transport.Target(t), check); return nil })
		}
	}
	_ = group.Wait()
	report.OK = len(report.Problems) == 0 && !slices.ContainsFunc(report.Endpoints, func(e *endpointCheck) bool {
		return e.Result == checkFailed || c.strict && len(e.Warnings) > 0
	})
	return report, ctx.Err()
}

// isDrained reports whether the cluster of p takes no new matches, while another in its namespace does.
func isDrained(policies []policy.Policy, p policy.Policy) bool {
	othersServe := false
	for _, other := range policies {
		if other.Namespace != p.Namespace || other.Weight == 0 {
			continue
		}
		if other.Cluster() == p.Cluster() {
			return false
		}
		othersServe = true
	}
	return othersServe
}

// neverChosen asks with all of p's own labels, which leaves it the fewest rivals.
func neverChosen(table *order.Table, index int, p policy.Policy) []string {
	_, leftOut := table.Explain(order.Query{Namespace: p.Namespace, Selector: p.Labels})
	if why, never := leftOut[index]; never {
		return []string{"this policy can never be chosen: " + why}
	}
	return nil
}

func (c *checker) probe(ctx context.Context, t transport.Target, check *endpointCheck) {
	theirs, err := transport.Check(ctx, t)
	if err != nil {
		check.Fault = faultOf(err)
	}
	if err != nil && check.Result != checkDrained {
		check.Result = checkFailed
	}
	if theirs != nil {
		check.ServerExpiry = theirs.NotAfter
		check.Warnings = append(check.Warnings, c.expiring("the server's certificate", theirs.NotAfter)...)
		if ca := longestLivedCA(theirs, t.TLS.RootCAs); ca != nil {
			check.Warnings = append(check.Warnings, c.expiring("the server's CA", ca.NotAfter)...)
		}
	}
	if t.TLS != nil && len(t.TLS.Certificates) > 0 {
		check.ClientExpiry = t.TLS.Certificates[0].Leaf.NotAfter
		check.Warnings = append(check.Warnings, c.expiring("our certificate", check.ClientExpiry)...)
	}
}

// longestLivedCA is nil unless one of roots issued leaf directly. During a renewal, two may have.
func longestLivedCA(leaf *x509.Certificate, roots *x509.CertPool) (ca *x509.Certificate) {
	chains, _ := leaf.Verify(x509.VerifyOptions{Roots: roots})
	for _, chain := range chains {
		if len(chain) == 2 && (ca == nil || chain[1].NotAfter.After(ca.NotAfter)) {
			ca = chain[1]
		}
	}
	return ca
}

func (c *checker) expiring(what string, notAfter time.Time) []string {
	switch now := time.Now(); {
	case notAfter.Before(now):
		return []string{fmt.Sprintf("%s expired on %s", what, notAfter.Format(time.RFC3339))}
	case notAfter.Before(now.AddDate(0, 0, int(c.warnDays))):
		return []string{fmt.Sprintf("%s expires on %s", what, notAfter.Format(time.RFC3339))}
	}
	return nil
}

func (r *checkReport) text(out *output) {
	for _, problem := range r.Problems {
		out.line("FAIL  %s", problem)
	}
	count := map[checkResult]int{checkFailed: len(r.Problems)}
	warnings := 0
	for _, e := range r.Endpoints {
		switch who := strings.TrimSpace(e.Policy + "  " + e.Endpoint); e.Result {
		case checkOK:
			out.line("ok    %s", who)
		case checkSkipped:
			out.line("skip  %s (no endpoints: it stands for the router's local allocator)", who)
		case checkDrained:
			out.line("drain %s (its weight is 0%s)", who, e.reach())
		case checkFailed:
			out.line("FAIL  %s", who)
		}
		if e.Fault != nil {
			e.Fault.text(out)
		}
		for _, warning := range e.Warnings {
			out.line("      warning: %s", warning)
		}
		count[e.Result]++
		warnings += len(e.Warnings)
	}
	summary := fmt.Sprintf("passed: %d, failed: %d, warnings: %d", count[checkOK], count[checkFailed], warnings)
	if count[checkDrained] > 0 {
		summary += fmt.Sprintf(", drained: %d", count[checkDrained])
	}
	out.line("%s", summary)
}

// reach says whether a drained endpoint could take its traffic back.
func (e *endpointCheck) reach() string {
	switch {
	case e.Fault != nil:
		return ", and it cannot be reached"
	case e.Endpoint == wire.LocalSource:
		return ""
	default:
		return ", and it answers"
	}
}
