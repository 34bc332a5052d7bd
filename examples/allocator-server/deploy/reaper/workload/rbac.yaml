apiVersion: v1
kind: ServiceAccount
metadata:
  name: allocrouter-reaper
  namespace: allocrouter
---
# Repeat the Role and its binding for each --namespace in deployment.yaml.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: allocrouter-reaper
  namespace: default
rules:
  - apiGroups: [agones.dev]
    resources: [gameservers]
    verbs: [list, watch, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: allocrouter-reaper
  namespace: default
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: allocrouter-reaper}
subjects:
  - {kind: ServiceAccount, name: allocrouter-reaper, namespace: allocrouter}
