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
  - apiGroups: [""] # users' kustomizations patch this rule by its position
    resources: [secrets]
    # Every secretName that the policies use. The router can read no other Secret.
    # The second is the one that Agones' chart makes.
    resourceNames: [allocator-client, allocator-client.default]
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
