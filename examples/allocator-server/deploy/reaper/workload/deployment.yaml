apiVersion: apps/v1
kind: Deployment
metadata:
  name: allocrouter-reaper
  namespace: allocrouter
spec:
  replicas: 1 # two do no harm, as during a rollout
  selector:
    matchLabels: {app.kubernetes.io/name: allocrouter-reaper}
  template:
    metadata:
      labels: {app.kubernetes.io/name: allocrouter-reaper}
    spec:
      serviceAccountName: allocrouter-reaper
      automountServiceAccountToken: true
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: allocctl
          image: allocator-server
          command: [allocctl]
          args: [orphans, reap, --watch, --namespace=default, "--metrics-address=:9090"]
          ports:
            - {name: metrics, containerPort: 9090}
          resources:
            requests: {cpu: 10m, memory: 32Mi}
            limits: {memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
