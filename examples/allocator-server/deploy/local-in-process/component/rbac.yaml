# Repeat both for each namespace in LOCAL_NAMESPACES.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: allocrouter-in-process
  namespace: default
rules:
  - apiGroups: [agones.dev]
    resources: [gameservers]
    verbs: [get, list, watch, patch]
  - apiGroups: [agones.dev] # to tell a fleet that does not exist from one with no servers
    resources: [fleets]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: allocrouter-in-process
  namespace: default
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: allocrouter-in-process}
subjects:
  - {kind: ServiceAccount, name: allocrouter, namespace: allocrouter}
