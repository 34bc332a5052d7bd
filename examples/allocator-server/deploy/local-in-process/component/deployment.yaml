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
            - {name: LOCAL_IN_PROCESS, value: "true"}
            - {name: LOCAL_NAMESPACES, value: default}
