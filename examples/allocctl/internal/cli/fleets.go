package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/internal/target"
	"github.com/allocrouter/allocrouter/transport"
)

type fleetsFlags struct {
	destination
	namespace string
	timeout   time.Duration
}

func fleetsCommand(out *output) *cobra.Command {
	var f fleetsFlags
	cmd := &cobra.Command{
		Use:   "fleets",
		Short: "Show how many servers and rooms each fleet has left",
		Long: `Show each fleet's Ready and Allocated servers, and the room in its counters and
lists. Only a cluster that runs allocator-server --local-in-process can tell.`,
		Example: `  allocctl fleets --policies policies/
  allocctl fleets --endpoint localhost:8443 --secrets-dir certs/clients/matchmaker -n games`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return f.run(cmd.Context(), out) },
	}
	f.register(cmd)
	cmd.Flags().StringVarP(&f.namespace, "namespace", "n", "",
		"the `namespace` of the policies (default: all), or with --endpoint that of the game servers (default: the server's)")
	cmd.Flags().DurationVar(&f.timeout, "timeout", 5*time.Second, "the longest that one endpoint may take")
	return cmd
}

func (f *fleetsFlags) run(ctx context.Context, out *output) error {
	if f.timeout <= 0 {
		return errors.New("--timeout must be above 0")
	}
	loaded, err := f.load(ctx)
	if err != nil {
		return err
	}
	for _, problem := range loaded.problems {
		out.note("warning: %s", problem)
	}
	var report fleetsReport
	var asking errgroup.Group
	asking.SetLimit(parallelChecks)
	for _, p := range loaded.policies {
		cluster := &clusterFleets{Cluster: p.Cluster(), Namespace: p.TargetNamespace}
		if f.endpoint != "" {
			cluster = &clusterFleets{Cluster: f.endpoint, Namespace: f.namespace}
		} else if f.namespace != "" && p.Namespace != f.namespace || slices.ContainsFunc(report.Clusters, cluster.isSameAs) {
			continue
		}
		report.Clusters = append(report.Clusters, cluster)
		targets, err := loaded.keyring.Targets(p)
		if err != nil {
			cluster.Fault = faultOf(err)
			continue
		}
		asking.Go(func() error { f.ask(ctx, targets, cluster); return nil })
	}
	_ = asking.Wait()
	if len(report.Clusters) == 0 {
		return fmt.Errorf("there is no policy to ask by, with --namespace %q", f.namespace)
	}
	out.show(report)
	switch {
	case ctx.Err() != nil:
		return exitError{exitInterrupted}
	case slices.ContainsFunc(report.Clusters, func(c *clusterFleets) bool { return c.Fault != nil }):
		return exitError{exitUnavailable}
	default:
		return nil
	}
}

// ask fills in cluster from the first of its endpoints that can tell.
func (f *fleetsFlags) ask(ctx context.Context, targets []target.Target, cluster *clusterFleets) {
	if len(targets) == 0 {
		cluster.Unknown = "its policy has no endpoint"
	}
	for _, to := range targets {
		update, err := f.firstUpdate(ctx, transport.Target(to), cluster.Namespace)
		switch {
		case err == nil:
			cluster.set(update)
			return
		case status.Code(err) == codes.Unimplemented:
			cluster.Unknown = "it does not run allocator-server --local-in-process"
		default:
			cluster.Fault = faultOf(err)
		}
	}
}

var errHaveUpdate = errors.New("the first update has come")

func (f *fleetsFlags) firstUpdate(ctx context.Context, to transport.Target, namespace string) (*allocationpb.CapacityUpdate, error) {
	ctx, cancel := context.WithTimeout(ctx, f.timeout)
	defer cancel()
	pool := transport.NewPool(transport.Config{Connections: 1})
	defer pool.Close()
	var got *allocationpb.CapacityUpdate
	take := func(update *allocationpb.CapacityUpdate) error {
		got = update
		return errHaveUpdate
	}
	err := pool.Endpoint(to, nil).CallOptional(ctx, 0, func(conn grpc.ClientConnInterface) error {
		return allocationpb.NewClusterServiceClient(conn).Watch(ctx, &allocationpb.WatchRequest{Namespace: namespace}, take)
	})
	_, hasStage := errors.AsType[*transport.Error](err)
	switch {
	case got != nil:
		return got, nil
	case hasStage:
		return nil, err
	default:
		return nil, &transport.Error{Stage: transport.StageCall, Address: to.Address, Err: err}
	}
}
