package controlplane

import (
	"encoding/json"
	"fmt"
	"strings"
)

// RealisticSpec is a fleet's pod template with a logging sidecar, as a studio would have it.
var RealisticSpec = func() json.RawMessage {
	var env []string
	for i := range 20 {
		env = append(env, fmt.Sprintf(`{"name": "GAME_SETTING_%02d", "value": "https://service-%02d.games.svc.cluster.local:8443"}`, i, i))
	}
	container := func(name string, env []string) string {
		return fmt.Sprintf(`{"name": %q, "image": "registry.example.com/studio/%s:2027.01.02-8f3c1a7", "args": ["-log", "-port=7654"],
			"env": [%s], "resources": {"requests": {"cpu": "500m", "memory": "1Gi"}, "limits": {"cpu": "1", "memory": "2Gi"}},
			"securityContext": {"allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]}},
			"volumeMounts": [{"name": "logs", "mountPath": "/var/log/game"}]}`, name, name, strings.Join(env, ","))
	}
	return json.RawMessage(`{"container": "game", "scheduling": "Packed", "eviction": {"safe": "Never"},
		"ports": [{"name": "default", "portPolicy": "Dynamic", "container": "game", "containerPort": 7654, "hostPort": 7001, "protocol": "UDP"}],
		"health": {"periodSeconds": 5, "failureThreshold": 3, "initialDelaySeconds": 5}, "sdkServer": {"logLevel": "Info", "grpcPort": 9357},
		"template": {"spec": {"containers": [` + container("game", env) + "," + container("logs", env[:4]) + `],
		"nodeSelector": {"pool": "games"}, "tolerations": [{"key": "games", "operator": "Exists", "effect": "NoSchedule"}],
		"volumes": [{"name": "logs", "emptyDir": {}}]}}}`)
}()
