# The store: one pod with no disk, which only the server's pods may reach.
# The server's first pod writes the password, so that no manifest holds it and no apply changes it.
apiVersion: v1
kind: Secret
metadata:
  name: allocrouter-valkey
  namespace: allocrouter
  labels: {app.kubernetes.io/name: allocrouter-valkey}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: allocrouter-valkey
  namespace: allocrouter
  labels: {app.kubernetes.io/name: allocrouter-valkey}
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [allocrouter-valkey]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: allocrouter-valkey
  namespace: allocrouter
  labels: {app.kubernetes.io/name: allocrouter-valkey}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: allocrouter-valkey}
subjects:
  - {kind: ServiceAccount, name: allocrouter, namespace: allocrouter}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: allocrouter-valkey
  namespace: allocrouter
  labels: {app.kubernetes.io/name: allocrouter-valkey}
spec:
  replicas: 1
  strategy: {type: Recreate} # two at once would each hold some of the keys
  selector:
    matchLabels: {app.kubernetes.io/name: allocrouter-valkey}
  template:
    metadata:
      labels: {app.kubernetes.io/name: allocrouter-valkey}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: valkey
          image: docker.io/valkey/valkey:9.1.0
          command: [valkey-server]
          # Keys may fill 75% of the memory limit.
          args: [--port, "6379", --requirepass, $(VALKEY_PASSWORD), --maxmemory, 384mb, --maxmemory-policy, noeviction, --save, ""]
          env:
            - name: VALKEY_PASSWORD
              valueFrom:
                secretKeyRef: {name: allocrouter-valkey, key: password}
          ports:
            - {name: valkey, containerPort: 6379}
          readinessProbe:
            tcpSocket: {port: valkey}
            periodSeconds: 3
          resources:
            requests: {cpu: 50m, memory: 128Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
---
apiVersion: v1
kind: Service
metadata:
  name: allocrouter-valkey
  namespace: allocrouter
  labels: {app.kubernetes.io/name: allocrouter-valkey}
spec:
  selector: {app.kubernetes.io/name: allocrouter-valkey}
  ports:
    - {name: tcp-valkey, port: 6379, targetPort: valkey}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: allocrouter-valkey
  namespace: allocrouter
  labels: {app.kubernetes.io/name: allocrouter-valkey}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: allocrouter-valkey}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 6379}]
      from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: allocrouter}
