apiVersion: apps/v1
kind: Deployment
metadata:
  name: allocrouter
  namespace: allocrouter
spec:
  template:
    spec:
      initContainers: null
      containers:
        - name: allocator-server
          env:
            - {name: VALKEY_PASSWORD, $patch: delete}
            - name: STORE
              value: null
              valueFrom:
                secretKeyRef: {name: allocrouter-store, key: url}
      volumes:
        - {name: service-account, $patch: delete}
