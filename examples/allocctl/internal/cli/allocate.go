package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/internal/wire"
)

type allocateFlags struct {
	callerFlags
	routing
	selection
	idempotencyKey           string
	atMostOnce, multiCluster bool
	async                    bool
	wait, orphanWait         time.Duration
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
  allocctl allocate --policies policies/ --fleet arena --wait 1m --latency region=50ms/10s,100ms --pings eu=20ms,us=90ms
  allocctl allocate --endpoint localhost:8443 --secrets-dir certs/clients/matchmaker --fleet arena`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return f.run(cmd, out) },
	}
	f.callerFlags.register(cmd)
	f.routing.register(cmd)
	f.selection.register(cmd)
	flags := cmd.Flags()
	flags.StringVar(&f.idempotencyKey, "idempotency-key", "",
		"get the same server when repeated with this `key`; with --count, -1, -2 and so on are appended")
	flags.BoolVar(&f.atMostOnce, "at-most-once", false, "fail after a lost reply, rather than risk a second server")
	flags.BoolVar(&f.multiCluster, "multi-cluster", false,
		"with --endpoint: have that allocator route by its policies, even if it has a cluster of its own")
	flags.DurationVar(&f.wait, "wait", 0, "how long to wait in line while the clusters are full or down")
	flags.BoolVar(&f.async, "async", false, "do not wait here, but leave a ticket for find and release to ask for")
	flags.DurationVar(&f.orphanWait, "orphan-wait", defaultOrphanWait,
		"how long to go on looking for the server of a lost reply before exiting")
	flags.IntVar(&f.count, "count", 1, "how many servers to allocate")
	flags.IntVar(&f.concurrency, "concurrency", 1, "how many allocations run at once")
	return cmd
}

func (f *allocateFlags) validate(cmd *cobra.Command) error {
	// An unset shell variable must not widen the request.
	for _, name := range []string{"file", "fleet", "namespace", "idempotency-key", "prefer", "in-cluster", "latency", "store"} {
		if flag := cmd.Flag(name); flag.Changed && flag.Value.String() == "" {
			return fmt.Errorf("--%s is empty", name)
		}
	}
	switch {
	case f.count < 1:
		return errors.New("--count must be 1 or more")
	case f.concurrency < 1:
		return errors.New("--concurrency must be 1 or more")
	case f.async && (f.wait == 0 || f.idempotencyKey == ""):
		return errors.New("--async needs --idempotency-key and --wait")
	case f.async && f.endpoint == "" && f.storeURL() == "":
		return errors.New("--async needs --endpoint, or a --store whose routers carry the ticket on")
	case f.wait < 0 || f.wait > wire.MaxWait:
		return fmt.Errorf("--wait must be from 0 to %v", wire.MaxWait)
	}
	return f.callerFlags.validate()
}

// message returns the request that the file and the flags describe.
func (f *allocateFlags) message(stdin io.Reader) (*allocationpb.AllocationRequest, error) {
	req, err := f.request(stdin)
	if err != nil {
		return nil, err
	}
	if err := f.apply(req); err != nil {
		return nil, err
	}
	if f.multiCluster {
		selector := req.GetMultiClusterSetting().GetPolicySelector()
		req.MultiClusterSetting = &allocationpb.MultiClusterSetting{Enabled: true, PolicySelector: selector}
	}
	return req, nil
}

func (f *allocateFlags) run(cmd *cobra.Command, out *output) error {
	if err := f.validate(cmd); err != nil {
		return err
	}
	req, err := f.message(cmd.InOrStdin())
	if err != nil {
		return err
	}
	where, err := f.options()
	if err != nil {
		return err
	}
	ctx := cmd.Context()
	c, err := f.connect(ctx, f.orphanWait, out)
	if err != nil {
		return err
	}
	batched := cmd.Flag("count").Changed // so that a script's JSON has one shape, whatever the count
	allocateOne := func(number int) *allocation {
		// An interrupt lets the call finish: cutting it short could leak its server.
		callCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), f.wait+f.timeout)
		defer cancel()
		began := time.Now()
		a := c.allocate(callCtx, ctx, req, f.callOptions(where, batched, number))
		a.Duration = time.Since(began)
		return a
	}
	if !batched {
		a := allocateOne(1)
		a.Orphans = c.close(ctx)
		out.show(a)
		return f.exit(ctx, a.Result.exitCode())
	}
	s := runBatch(ctx, f.count, f.concurrency, allocateOne, out)
	s.Orphans = c.close(ctx)
	out.show(s)
	return f.exit(ctx, s.exitCode())
}

// exit blames the interrupt for a wait that it has ended.
func (f *allocateFlags) exit(ctx context.Context, code exitCode) error {
	if code != exitOK && f.wait > 0 && ctx.Err() != nil {
		return exitError{exitInterrupted}
	}
	return exitError{code}
}

// callOptions adds to options, which say where the call goes, what else the flags say.
func (f *allocateFlags) callOptions(options wire.Options, batched bool, number int) wire.Options {
	options.AtMostOnce = f.atMostOnce
	options.Wait = f.wait
	options.Async = f.async
	options.Key = f.idempotencyKey
	options.Keyed = f.idempotencyKey != ""
	if options.Keyed && batched {
		options.Key = fmt.Sprint(f.idempotencyKey, "-", number)
	}
	return options
}

func asCallOption(options wire.Options) grpc.CallOption {
	return wire.Option{Apply: func(o *wire.Options) { *o = options }}
}
