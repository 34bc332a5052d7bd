package cli

import (
	"cmp"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"net/url"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/allocrouter/allocrouter/examples/allocctl/internal/certdir"
	"github.com/allocrouter/allocrouter/internal/certs"
	"github.com/allocrouter/allocrouter/internal/manifest"
)

type autoscalerFlags struct {
	namespace, cluster          string
	address, tokenFile, caFile  string
	buffer, fallbackBuffer, max int32
	sync                        time.Duration
}

// fleetAutoscaler is Agones' resource.
type fleetAutoscaler struct {
	APIVersion string `json:"apiVersion" yaml:"apiVersion"`
	Kind       string `json:"kind"`
	Metadata   struct {
		Name      string `json:"name"`
		Namespace string `json:"namespace"`
	} `json:"metadata"`
	Spec struct {
		FleetName string `json:"fleetName" yaml:"fleetName"`
		Sync      struct {
			Type          string `json:"type"`
			FixedInterval struct {
				Seconds int `json:"seconds"`
			} `json:"fixedInterval" yaml:"fixedInterval"`
		} `json:"sync"`
		Policy struct {
			Type  string       `json:"type"`
			Chain []chainEntry `json:"chain"`
		} `json:"policy"`
	} `json:"spec"`
}

type chainEntry struct {
	ID      string         `json:"id"`
	Type    string         `json:"type"`
	Webhook *webhookPolicy `json:"webhook,omitempty" yaml:",omitempty"`
	Buffer  *bufferPolicy  `json:"buffer,omitempty" yaml:",omitempty"`
}

type webhookPolicy struct {
	URL      string `json:"url"`
	CABundle string `json:"caBundle,omitempty" yaml:"caBundle,omitempty"`
}

type bufferPolicy struct {
	BufferSize  int32 `json:"bufferSize" yaml:"bufferSize"`
	MaxReplicas int32 `json:"maxReplicas" yaml:"maxReplicas"`
}

func (a *fleetAutoscaler) text(o *output) {
	var text strings.Builder
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	o.failed = cmp.Or(o.failed, encoder.Encode(a), encoder.Close())
	o.write(text.String()) // its names were checked, and its URL is escaped
}

func autoscalerCommand(out *output) *cobra.Command {
	var f autoscalerFlags
	cmd := &cobra.Command{
		Use:   "autoscaler FLEET --cluster NAME --url URL --token-file FILE --max N",
		Short: "Print a FleetAutoscaler that follows the routers' demand",
		Long: `Print a FleetAutoscaler that asks the routers' webhook, and falls back to a Buffer
while they do not answer. Apply it in the Fleet's cluster. It holds the token.`,
		Example: "  allocctl autoscaler arena --cluster eu --url https://router.example.com:8444 \\\n" +
			"    --token-file token --ca-file ca.crt --max 400 | kubectl apply -f -",
		Args: oneName,
		RunE: func(_ *cobra.Command, args []string) error {
			autoscaler, err := f.autoscalerOf(args[0])
			if err == nil {
				out.show(autoscaler)
			}
			return err
		},
	}
	flags := cmd.Flags()
	flags.StringVarP(&f.namespace, "namespace", "n", defaultNamespace, "the Fleet's `namespace`")
	flags.StringVar(&f.cluster, "cluster", "", "the `name` that the policies give the Fleet's cluster")
	flags.StringVar(&f.address, "url", "", "the `URL` of the routers' --autoscaler-port, as Agones' controller reaches it")
	flags.StringVar(&f.tokenFile, "token-file", "", "the routers' --autoscaler-token-file; the first token in the `file` is used")
	flags.StringVar(&f.caFile, "ca-file", "", "the `file` with the CA of that port's certificate (default: the system's roots)")
	flags.Int32Var(&f.max, "max", 0, "the most `servers` that the Fleet may have")
	flags.Int32Var(&f.buffer, "buffer", 1, "the fewest spare `servers`; with 0, the Fleet rests at zero")
	flags.Int32Var(&f.fallbackBuffer, "fallback-buffer", 0,
		"the spare `servers` while the routers do not answer (default: a tenth of --max, and at least --buffer)")
	flags.DurationVar(&f.sync, "sync", 2*time.Second, "how often Agones asks, which is part of every wait")
	for _, name := range []string{"cluster", "url", "token-file", "max"} {
		_ = cmd.MarkFlagRequired(name)
	}
	return cmd
}

func (f *autoscalerFlags) autoscalerOf(fleet string) (*fleetAutoscaler, error) {
	if err := cmp.Or(checkFleetName(fleet), certdir.CheckName("--namespace", f.namespace), f.checkNumbers()); err != nil {
		return nil, err
	}
	webhook, err := f.webhook()
	if err != nil {
		return nil, err
	}
	a := &fleetAutoscaler{APIVersion: "autoscaling.agones.dev/v1", Kind: "FleetAutoscaler"}
	a.Metadata.Name = fleet
	a.Metadata.Namespace = f.namespace
	a.Spec.FleetName = fleet
	a.Spec.Sync.Type = "FixedInterval"
	a.Spec.Sync.FixedInterval.Seconds = int(f.sync.Seconds())
	a.Spec.Policy.Type = "Chain"
	fallback := &bufferPolicy{BufferSize: cmp.Or(f.fallbackBuffer, max(f.max/10, f.buffer, 1)), MaxReplicas: f.max}
	a.Spec.Policy.Chain = []chainEntry{{ID: "demand", Type: "Webhook", Webhook: webhook}, {ID: "fallback", Type: "Buffer", Buffer: fallback}}
	return a, nil
}

func checkFleetName(name string) error {
	if len(name) > validation.LabelValueMaxLength || validation.IsDNS1123Subdomain(name) != nil {
		return fmt.Errorf("fleet %q: must be 1 to 63 lower-case letters and digits, with - and . only between them", name)
	}
	return nil
}

func (f *autoscalerFlags) checkNumbers() error {
	switch {
	case f.max < 1:
		return errors.New("--max must be at least 1")
	case min(f.buffer, f.fallbackBuffer) < 0 || max(f.buffer, f.fallbackBuffer) > f.max:
		return errors.New("--buffer and --fallback-buffer must be from 0 to --max")
	case f.sync < time.Second || f.sync%time.Second != 0:
		return errors.New("--sync must be a whole number of seconds, at least 1s")
	default:
		return nil
	}
}

func (f *autoscalerFlags) webhook() (*webhookPolicy, error) {
	address, err := url.Parse(f.address)
	if err != nil || address.Scheme != "https" || address.Hostname() == "" || address.RawQuery != "" || address.Fragment != "" {
		return nil, errors.New("--url must be like https://router.example.com:8444")
	}
	if strings.Trim(f.cluster, ".") == "" {
		return nil, errors.New("--cluster is no name")
	}
	data, err := os.ReadFile(f.tokenFile)
	if err != nil {
		return nil, fmt.Errorf("--token-file: %w", err)
	}
	tokens := strings.Fields(string(manifest.Text(data)))
	if len(tokens) == 0 {
		return nil, fmt.Errorf("--token-file: %s is empty", f.tokenFile)
	}
	address = address.JoinPath("autoscale", url.PathEscape(f.cluster))
	address.RawQuery = url.Values{"token": tokens[:1], "buffer": {strconv.Itoa(int(f.buffer))}, "max": {strconv.Itoa(int(f.max))}}.Encode()
	bundle, err := f.caBundle()
	return &webhookPolicy{URL: address.String(), CABundle: bundle}, err
}

// caBundle has only the file's certificates, in case it holds a key too.
func (f *autoscalerFlags) caBundle() (string, error) {
	if f.caFile == "" {
		return "", nil
	}
	data, err := os.ReadFile(f.caFile)
	if err != nil {
		return "", fmt.Errorf("--ca-file: %w", err)
	}
	authorities, err := certs.Parse(manifest.Text(data))
	if err != nil {
		return "", fmt.Errorf("--ca-file: %s: %w", f.caFile, err)
	}
	var bundle []byte
	for _, authority := range authorities {
		bundle = append(bundle, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: authority.Raw})...)
	}
	return base64.StdEncoding.EncodeToString(bundle), nil
}
