apiVersion: apps/v1
kind: Deployment
metadata:
  name: allocrouter
  namespace: allocrouter
spec:
  template:
    spec:
      containers:
        - name: allocator-server
          env:
            - {name: LOCAL, value: "agones-allocator.agones-system.svc:443"}
            - {name: LOCAL_TLS_DIR, value: /etc/allocrouter/local}
            # The chart's certificate does not have the Service's name, and its CA signs no other server.
            - {name: LOCAL_CHAIN_ONLY, value: "true"}
          volumeMounts:
            - {name: local, mountPath: /etc/allocrouter/local, readOnly: true}
      volumes:
        - name: local
          secret: {secretName: allocrouter-local}
