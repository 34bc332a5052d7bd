package orphans

import (
	"context"
	"encoding/json"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/allocrouter/allocrouter/internal/wire"
)

// clearLabels removes our labels and the mark's date from a server, if it is unchanged since it was seen.
func (c *Cluster) clearLabels(ctx context.Context, server Server, dryRun bool) (Result, error) {
	var patch struct {
		Metadata struct {
			ResourceVersion string             `json:"resourceVersion"`
			Labels          map[string]*string `json:"labels"`
			Annotations     map[string]*string `json:"annotations"`
		} `json:"metadata"`
	}
	patch.Metadata.ResourceVersion = server.resourceVersion
	patch.Metadata.Annotations = map[string]*string{wire.AllocatedAtAnnotation: nil}
	patch.Metadata.Labels = map[string]*string{}
	for _, name := range server.ourLabels {
		patch.Metadata.Labels[name] = nil
	}
	body, _ := json.Marshal(patch) // strings always encode

	var options metav1.PatchOptions
	done := Cleared
	if dryRun {
		options.DryRun = []string{metav1.DryRunAll}
		done = WouldClear
	}
	_, err := c.client.Namespace(server.Namespace).Patch(ctx, server.Name, types.MergePatchType, body, options)
	return resultOf(server, done, "patch", err)
}
