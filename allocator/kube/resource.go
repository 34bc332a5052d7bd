package kube

// The types here are the JSON form of Agones' GameServerAllocation. Importing
// Agones' own would bring in all of client-go, and Agones' choice of its version.

const (
	group      = "allocation.agones.dev"
	apiVersion = group + "/v1"
	apiService = "v1." + group
	kind       = "GameServerAllocation"
	resource   = "gameserverallocations"
)

type allocation struct {
	APIVersion string         `json:"apiVersion"`
	Kind       string         `json:"kind"`
	Spec       allocationSpec `json:"spec"`
}

type allocationSpec struct {
	MultiClusterSetting multiClusterSetting      `json:"multiClusterSetting,omitzero"`
	Required            *selector                `json:"required,omitempty"`
	Preferred           []selector               `json:"preferred,omitempty"`
	Selectors           []selector               `json:"selectors,omitempty"`
	Scheduling          string                   `json:"scheduling"`
	Priorities          []priority               `json:"priorities,omitempty"`
	Metadata            metadata                 `json:"metadata,omitzero"`
	Counters            map[string]counterAction `json:"counters,omitempty"`
	Lists               map[string]listAction    `json:"lists,omitempty"`
}

type multiClusterSetting struct {
	Enabled        bool          `json:"enabled,omitempty"`
	PolicySelector labelSelector `json:"policySelector,omitzero"`
}

type labelSelector struct {
	MatchLabels map[string]string `json:"matchLabels,omitempty"`
}

type selector struct {
	MatchLabels      map[string]string          `json:"matchLabels,omitempty"`
	MatchExpressions []expression               `json:"matchExpressions,omitempty"`
	GameServerState  string                     `json:"gameServerState"`
	Counters         map[string]counterSelector `json:"counters,omitempty"`
	Lists            map[string]listSelector    `json:"lists,omitempty"`
}

type expression struct {
	Key      string   `json:"key"`
	Operator string   `json:"operator"`
	Values   []string `json:"values,omitempty"`
}

type counterSelector struct {
	MinCount     int64 `json:"minCount,omitempty"`
	MaxCount     int64 `json:"maxCount,omitempty"`
	MinAvailable int64 `json:"minAvailable,omitempty"`
	MaxAvailable int64 `json:"maxAvailable,omitempty"`
}

type listSelector struct {
	ContainsValue string `json:"containsValue,omitempty"`
	MinAvailable  int64  `json:"minAvailable,omitempty"`
	MaxAvailable  int64  `json:"maxAvailable,omitempty"`
}

type priority struct {
	Type  string `json:"type"`
	Key   string `json:"key"`
	Order string `json:"order"`
}

type metadata struct {
	Labels      map[string]string `json:"labels,omitempty"`
	Annotations map[string]string `json:"annotations,omitempty"`
}

type counterAction struct {
	Action   *string `json:"action,omitempty"`
	Amount   *int64  `json:"amount,omitempty"`
	Capacity *int64  `json:"capacity,omitempty"`
}

type listAction struct {
	AddValues    []string `json:"addValues,omitempty"`
	DeleteValues []string `json:"deleteValues,omitempty"`
	Capacity     *int64   `json:"capacity,omitempty"`
}

type allocationStatus struct {
	State          string                   `json:"state"`
	GameServerName string                   `json:"gameServerName"`
	Ports          []port                   `json:"ports"`
	Address        string                   `json:"address"`
	Addresses      []address                `json:"addresses"`
	NodeName       string                   `json:"nodeName"`
	Source         string                   `json:"source"`
	Metadata       *metadata                `json:"metadata"`
	Counters       map[string]counterStatus `json:"counters"`
	Lists          map[string]listStatus    `json:"lists"`
}

type port struct {
	Name string `json:"name"`
	Port int32  `json:"port"`
}

type address struct {
	Type    string `json:"type"`
	Address string `json:"address"`
}

type counterStatus struct {
	Count    int64 `json:"count"`
	Capacity int64 `json:"capacity"`
}

type listStatus struct {
	Values   []string `json:"values"`
	Capacity int64    `json:"capacity"`
}
