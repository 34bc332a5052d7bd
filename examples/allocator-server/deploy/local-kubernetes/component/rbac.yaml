# Repeat both for each namespace that has game servers.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: allocrouter-allocate
  namespace: default
rules:
  - apiGroups: [allocation.agones.dev]
    resources: [gameserverallocations]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: allocrouter-allocate
  namespace: default
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: allocrouter-allocate}
subjects:
  - {kind: ServiceAccount, name: allocrouter, namespace: allocrouter}
