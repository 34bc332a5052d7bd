package cli

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/util/retry"
)

const passwordTimeout = 30 * time.Second

func passwordCommand(out *output) *cobra.Command {
	var namespace string
	cmd := &cobra.Command{
		Use:   "password SECRET",
		Short: "Put a random password in a Secret that has none",
		Long: `Write a random password to the entry "password" of an existing Secret, unless it
has one. Several can run at once. The server's pods run this for the bundled
Valkey, so that no manifest has to hold its password.`,
		Example: "  allocctl password allocrouter-valkey -n allocrouter",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			secrets, err := openSecrets(namespace)
			if err != nil {
				return err
			}
			ctx, cancel := context.WithTimeout(cmd.Context(), passwordTimeout)
			defer cancel()
			result := passwordResult{Secret: namespace + "/" + args[0]}
			err = retry.RetryOnConflict(retry.DefaultRetry, func() (err error) {
				result.Written, err = fillPassword(ctx, secrets, args[0])
				return err
			})
			if err != nil {
				return fmt.Errorf("the Secret %s: %w", result.Secret, err)
			}
			out.show(result)
			return nil
		},
	}
	cmd.Flags().StringVarP(&namespace, "namespace", "n", "allocrouter", "the Secret's `namespace`")
	return cmd
}

// openSecrets finds the cluster as kubectl does, or from the pod's service account.
func openSecrets(namespace string) (dynamic.ResourceInterface, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.MigrationRules = nil // write no file
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{}).ClientConfig()
	if err != nil {
		return nil, err
	}
	client, err := dynamic.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	return client.Resource(schema.GroupVersionResource{Version: "v1", Resource: "secrets"}).Namespace(namespace), nil
}

// fillPassword fails with a conflict if the Secret changes between its read and its write.
func fillPassword(ctx context.Context, secrets dynamic.ResourceInterface, name string) (written bool, err error) {
	secret, err := secrets.Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return false, err
	}
	if present, _, _ := unstructured.NestedString(secret.Object, "data", "password"); present != "" {
		return false, nil
	}
	password := base64.StdEncoding.EncodeToString([]byte(rand.Text())) // letters and digits, which a URL takes as they are
	if err := unstructured.SetNestedField(secret.Object, password, "data", "password"); err != nil {
		return false, err
	}
	_, err = secrets.Update(ctx, secret, metav1.UpdateOptions{})
	return err == nil, err
}

type passwordResult struct {
	Secret  string `json:"secret"`
	Written bool   `json:"written"`
}

func (r passwordResult) text(out *output) {
	if r.Written {
		out.line("wrote a password to %s", r.Secret)
	} else {
		out.line("%s has a password", r.Secret)
	}
}
