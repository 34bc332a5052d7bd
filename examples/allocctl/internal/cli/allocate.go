package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/allocationpb"
)

// caller allocates through policies or at one endpoint.
type caller interface {
	allocate(context.Context, *allocationpb.AllocationRequest, []grpc.CallOption) *allocation
	// close returns the servers that may have been taken for nobody.
	close(context.Context) []orphan
}

type allocateFlags struct {
	destination
	routing
	selection
	idempotencyKey           string
	atMostOnce, multiCluster bool
	timeout, orphanWait      time.Duration
	count, concurrency       int
}

func allocateCommand(out *output) *cobra.Command {
	var f allocateFlags
	cmd := &cobra.Command{
		Use:   "allocate",
		Short: "Allocate game servers, through policies or at one endpoint",
		Long: `Allocate a game server and show each attempt. With --count, show progress and a
summary. The servers are real, and stay Allocated until they shut down.`,
		Example: `  allocctl allocate --policies policies/ --fleet arena --idempotency-key match-42
  allocctl allocate --policies policies/ -f gameserverallocation.yaml -o json
  allocctl allocate --policies policies/ --fleet arena --count 100 --concurrency 10
  allocctl allocate --endpoint localhost:8443 --secrets-dir certs/clients/matchmaker --fleet arena`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return f.run(cmd, out) },
	}
	f.destination.register(cmd)
	f.routing.register(cmd)
	f.selection.register(cmd)
	flags := cmd.Flags()
	flags.StringVar(&f.idempotencyKey, "idempotency-key", "",
		"get the same server when repeated with this `key`; with --count, -1, -2 and so on are appended")
	flags.BoolVar(&f.atMostOnce, "at-most-once", false, "fail after a lost reply, rather than risk a second server")
	flags.BoolVar(&f.multiCluster, "multi-cluster", false,
		"with --endpoint: have that allocator route by its policies, even if it has a cluster of its own")
	flags.DurationVar(&f.timeout, "timeout", 30*time.Second, "the longest that one allocation may take")
	flags.DurationVar(&f.orphanWait, "orphan-wait", 5*time.Second, "how long to go on looking for the server of a lost reply before exiting")
	flags.IntVar(&f.count, "count", 1, "how many servers to allocate")
	flags.IntVar(&f.concurrency, "concurrency", 1, "how many allocations run at once")
	return cmd
}

func (f *allocateFlags) validate(cmd *cobra.Command) error {
	// An unset shell variable must not widen the request.
	for _, name := range []string{"file", "fleet", "namespace", "idempotency-key", "prefer"} {
		if flag := cmd.Flag(name); flag.Changed && flag.Value.String() == "" {
			return fmt.Errorf("--%s is empty", name)
		}
	}
	switch {
	case f.count < 1:
		return errors.New("--count must be 1 or more")
	case f.concurrency < 1:
		return errors.New("--concurrency must be 1 or more")
	case f.timeout <= 0:
		return errors.New("--timeout must be above 0")
	}
	return nil
}

func (f *allocateFlags) run(cmd *cobra.Command, out *output) error {
	if err := f.validate(cmd); err != nil {
		return err
	}
	req, err := f.request(cmd.InOrStdin())
	if err != nil {
		return err
	}
	if err := f.apply(req); err != nil {
		return err
	}
	if f.multiCluster {
		selector := req.GetMultiClusterSetting().GetPolicySelector()
		req.MultiClusterSetting = &allocationpb.MultiClusterSetting{Enabled: true, PolicySelector: selector}
	}
	preference, err := f.preference()
	if err != nil {
		return err
	}
	ctx := cmd.Context()
	c, err := f.connect(ctx, out)
	if err != nil {
		return err
	}
	batched := cmd.Flag("count").Changed // so that a script's JSON has one shape, whatever the count
	allocateOne := func(number int) *allocation {
		// An interrupt lets the call finish: cutting it short could leak its server.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), f.timeout)
		defer cancel()
		began := time.Now()
		a := c.allocate(ctx, req, f.options(preference, batched, number))
		a.Duration = time.Since(began)
		return a
	}
	if !batched {
		a := allocateOne(1)
		a.Orphans = c.close(ctx)
		out.show(a)
		return exitError{a.Result.exitCode()}
	}
	s := runBatch(ctx, f.count, f.concurrency, allocateOne, out)
	s.Orphans = c.close(ctx)
	out.show(s)
	return exitError{s.exitCode()}
}

func (f *allocateFlags) connect(ctx context.Context, out *output) (caller, error) {
	policies, secrets, err := f.open()
	switch {
	case err != nil:
		return nil, err
	case f.endpoint != "":
		return newDirect(ctx, policies, secrets, out)
	default:
		return newRouted(ctx, policies, secrets, f.timeout, f.orphanWait, out)
	}
}

func (f *allocateFlags) options(preference allocator.Preference, batched bool, number int) (opts []grpc.CallOption) {
	if len(preference.Values) > 0 {
		opts = append(opts, allocator.Prefer(preference))
	}
	if f.atMostOnce {
		opts = append(opts, allocator.AtMostOnce())
	}
	if key := f.idempotencyKey; key != "" {
		if batched {
			key = fmt.Sprint(key, "-", number)
		}
		opts = append(opts, allocator.IdempotencyKey(key))
	}
	return opts
}
