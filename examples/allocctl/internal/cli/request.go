package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/examples/allocctl/internal/requestfile"
	"github.com/allocrouter/allocrouter/internal/wire"
)

// routing is the flags that decide which clusters a request goes to.
type routing struct {
	file, namespace, prefer string
	policySelector          map[string]string
	only                    bool
	inCluster, latency      string
	pings                   []string
}

func (r *routing) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVarP(&r.file, "file", "f", "", "`file` with a GameServerAllocation manifest or a REST request; - is standard input")
	flags.StringVarP(&r.namespace, "namespace", "n", "", "the request's `namespace` (default: the file's, or \"default\")")
	flags.StringToStringVar(&r.policySelector, "policy-selector", nil, "use only policies with these labels, as `key=value`,...")
	flags.StringVar(&r.prefer, "prefer", "", "the `order` to try first: clusters as a,b or a policy label's values as region=eu,us")
	flags.BoolVar(&r.only, "only", false, "leave out the clusters that --prefer does not name")
	flags.StringVar(&r.inCluster, "in-cluster", "", "ask only the cluster of this `name`, as for a backfill")
	flags.StringVar(&r.latency, "latency", "",
		"`limits` on ping, by a policy label: region=50ms/10s,100ms is 50ms for the first 10s of a wait, and then 100ms")
	flags.StringArrayVar(&r.pings, "pings", nil, "one player's `pings` for --latency, as eu=20ms,us=90ms (repeat for each player)")
	_ = cmd.MarkFlagFilename("file", "yaml", "yml", "json")
}

// request returns the file's request, or an empty one, with the flags applied.
func (r *routing) request(stdin io.Reader) (*allocationpb.AllocationRequest, error) {
	req, err := r.readFile(stdin)
	if err != nil {
		return nil, err
	}
	req.Namespace = cmp.Or(r.namespace, req.GetNamespace(), defaultNamespace)
	if len(r.policySelector) > 0 {
		labels := merged(req.GetMultiClusterSetting().GetPolicySelector().GetMatchLabels(), r.policySelector)
		req.MultiClusterSetting = &allocationpb.MultiClusterSetting{
			Enabled:        true,
			PolicySelector: &allocationpb.LabelSelector{MatchLabels: labels},
		}
	}
	return req, nil
}

func (r *routing) readFile(stdin io.Reader) (*allocationpb.AllocationRequest, error) {
	switch r.file {
	case "":
		return &allocationpb.AllocationRequest{}, nil
	case "-":
		return readRequest("standard input", stdin)
	}
	file, err := os.Open(r.file)
	if err != nil {
		return nil, fmt.Errorf("--file: %w", err)
	}
	defer file.Close()
	return readRequest(r.file, file)
}

func readRequest(name string, source io.Reader) (*allocationpb.AllocationRequest, error) {
	req, err := requestfile.Read(source)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return req, nil
}

// latencyFlags rewords an error about the headers, whose form the flags have.
var latencyFlags = strings.NewReplacer(
	"header "+wire.LatencyHeader, "--latency",
	"header "+wire.PingsHeader, "--pings",
	"put a semicolon between players", "give --pings once for each player",
)

// options returns the call options that say where the request goes.
func (r *routing) options() (wire.Options, error) {
	preference, err := r.preference()
	if err != nil {
		return wire.Options{}, err
	}
	if (r.latency == "") != (len(r.pings) == 0) {
		return wire.Options{}, errors.New("--latency and --pings go together")
	}
	if r.latency != "" && r.prefer != "" {
		return wire.Options{}, errors.New("give --prefer or --latency, not both")
	}
	latency, err := wire.ParseLatency(r.latency, strings.Join(r.pings, ";"))
	if err != nil {
		return wire.Options{}, errors.New(latencyFlags.Replace(err.Error()))
	}
	options := wire.Options{
		Label:   preference.Label,
		Prefer:  preference.Values,
		Only:    preference.Only,
		Latency: latency,
		Cluster: r.inCluster,
		Pinned:  r.inCluster != "",
	}
	if err := options.Validate(); err != nil { // all else has been checked
		return wire.Options{}, fmt.Errorf("--latency: %w", err)
	}
	return options, nil
}

func (r *routing) preference() (allocator.Preference, error) {
	label, values, err := wire.ParsePreference(r.prefer)
	switch {
	case err != nil:
		err = fmt.Errorf("--prefer: %w", err)
	case len(values) == 0 && r.prefer != "", len(values) > wire.MaxPreferences:
		err = fmt.Errorf("--prefer: must name from 1 to %d values", wire.MaxPreferences)
	case len(values) == 0 && r.only:
		err = errors.New("--only needs --prefer")
	}
	return allocator.Preference{Label: label, Values: values, Only: r.only}, err
}

// selection is the flags that decide which server a cluster picks, and what it writes on it.
type selection struct {
	fleet            string
	selector, labels map[string]string
	annotations      []string // free text, which a list with commas would mangle
}

func (s *selection) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&s.fleet, "fleet", "", "take a server of this `fleet`")
	flags.StringToStringVarP(&s.selector, "selector", "l", nil, "take a server with these labels, as `key=value`,...")
	flags.StringToStringVar(&s.labels, "label", nil, "labels to put on the server, as `key=value`,...")
	flags.StringArrayVar(&s.annotations, "annotation", nil, "an annotation to put on the server, as `key=value` (repeat)")
}

func (s *selection) apply(req *allocationpb.AllocationRequest) error {
	labels := s.selector
	if s.fleet != "" {
		if other, given := labels[wire.FleetLabel]; given && other != s.fleet {
			return fmt.Errorf("--fleet is %q, and --selector asks for the fleet %q", s.fleet, other)
		}
		labels = merged(labels, map[string]string{wire.FleetLabel: s.fleet})
	}
	if len(labels) > 0 {
		if len(wire.Selectors(req)) > 0 {
			return errors.New("the file has selectors, so --fleet and --selector cannot be given")
		}
		req.GameServerSelectors = []*allocationpb.GameServerSelector{{MatchLabels: labels}}
	}
	annotations := map[string]string{}
	for _, pair := range s.annotations {
		key, value, ok := strings.Cut(pair, "=")
		if !ok {
			return fmt.Errorf("--annotation %q is not key=value", pair)
		}
		annotations[key] = value
	}
	if len(s.labels)+len(annotations) > 0 {
		patch := wire.Patch(req)
		req.Metadata = &allocationpb.MetaPatch{
			Labels:      merged(patch.GetLabels(), s.labels),
			Annotations: merged(patch.GetAnnotations(), annotations),
		}
	}
	return nil
}

func merged(base, over map[string]string) map[string]string {
	all := map[string]string{}
	maps.Copy(all, base)
	maps.Copy(all, over)
	return all
}
