package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// autoscaling measures the FleetAutoscaler webhook under a running Agones controller, one situation after another.
type autoscaling struct {
	kubeconfig, templateFile string
	endpoint, secretDir      string
	// webhookIP is this machine's address, as the controller reaches it.
	webhookIP    string
	only         string
	boot, steady time.Duration
	buffer       int

	config   *rest.Config
	template json.RawMessage
}

func parseAutoscaling(args []string) *autoscaling {
	m := new(autoscaling)
	var names []string
	for _, s := range situations {
		names = append(names, s.name)
	}
	flags := flag.NewFlagSet("bench autoscale", flag.ExitOnError)
	flags.StringVar(&m.kubeconfig, "kubeconfig", "", "`file` for a test cluster that runs Agones")
	flags.StringVar(&m.endpoint, "endpoint", "", "`host:port` of its allocator")
	flags.StringVar(&m.secretDir, "secret", "", "`folder` with tls.crt, tls.key and ca.crt for calling it")
	flags.StringVar(&m.templateFile, "template", "", "JSON `file` with a Fleet's spec.template, which has a counter rooms of 10")
	flags.DurationVar(&m.boot, "boot", 10*time.Second, "how long that game takes to become Ready")
	flags.StringVar(&m.webhookIP, "webhook-ip", "127.0.0.1", "this machine's `address`, as Agones' controller reaches it")
	flags.StringVar(&m.only, "only", "", "run only these `situations`, between commas: "+strings.Join(names, ", "))
	flags.DurationVar(&m.steady, "steady", 2*time.Minute, "length of the steady stream")
	flags.IntVar(&m.buffer, "buffer", 45, "size of the Buffer autoscaler that the steady stream is compared with")
	_ = flags.Parse(args) // exits on an error
	return m
}

func (m *autoscaling) run(ctx context.Context, out io.Writer) (err error) {
	if m.kubeconfig == "" || m.endpoint == "" || m.secretDir == "" || m.templateFile == "" {
		return errors.New("-kubeconfig, -endpoint, -secret and -template are needed")
	}
	if m.steady <= 3*m.boot {
		return errors.New("-steady must be more than three times -boot")
	}
	chosen, err := chooseSituations(m.only)
	if err != nil {
		return err
	}
	if m.config, err = clientcmd.BuildConfigFromFlags("", m.kubeconfig); err != nil {
		return fmt.Errorf("-kubeconfig: %w", err)
	}
	if m.template, err = os.ReadFile(m.templateFile); err != nil {
		return fmt.Errorf("-template: %w", err)
	}
	for _, s := range chosen {
		figures, err := m.measure(ctx, s)
		if err != nil {
			return fmt.Errorf("%s: %w", s.name, err)
		}
		fmt.Fprintf(out, "%-15s %s\n", s.name, figures)
	}
	return nil
}

func chooseSituations(only string) (chosen []situation, err error) {
	if only == "" {
		return situations, nil
	}
	for name := range strings.SplitSeq(only, ",") {
		i := slices.IndexFunc(situations, func(s situation) bool { return s.name == name })
		if i < 0 {
			return nil, fmt.Errorf("-only: there is no situation %q", name)
		}
		chosen = append(chosen, situations[i])
	}
	return chosen, nil
}

func (m *autoscaling) measure(ctx context.Context, s situation) (figures string, err error) {
	stage := &stage{autoscaling: m}
	defer func() { err = errors.Join(err, stage.close()) }()
	if err := stage.start(ctx, s.clusters); err != nil {
		return "", err
	}
	return s.measure(stage, ctx)
}
