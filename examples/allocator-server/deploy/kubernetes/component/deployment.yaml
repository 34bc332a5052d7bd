apiVersion: apps/v1
kind: Deployment
metadata:
  name: allocrouter
  namespace: allocrouter
spec:
  template:
    spec:
      automountServiceAccountToken: true
      containers:
        - name: allocator-server
          env:
            - {name: KUBERNETES, value: "true"}
            - {name: KUBERNETES_NAMESPACES, value: default}
            - {name: POLICIES, $patch: delete}
