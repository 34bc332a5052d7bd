# Repeat both for each namespace in KUBERNETES_NAMESPACES.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: allocrouter
  namespace: default
rules:
  - apiGroups: [multicluster.agones.dev]
    resources: [gameserverallocationpolicies]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [secrets]
    # Every secretName that the policies use. The router can read no other Secret.
    resourceNames: [allocator-client]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: allocrouter
  namespace: default
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: allocrouter}
subjects:
  - {kind: ServiceAccount, name: allocrouter, namespace: allocrouter}
