apiVersion: apps/v1
kind: Deployment
metadata:
  name: allocrouter
  namespace: allocrouter
spec:
  replicas: 3
  minReadySeconds: 10 # a load balancer takes some seconds to use a new pod
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app.kubernetes.io/name: allocrouter}
  template:
    metadata:
      labels: {app.kubernetes.io/name: allocrouter}
    spec:
      serviceAccountName: allocrouter
      automountServiceAccountToken: false
      enableServiceLinks: false # a Service named "grpc" would set GRPC_PORT
      # The wait below, the longest call (30 s), and time to spare.
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: allocrouter}
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: allocrouter}
      # It is not in Valkey's pod, which would then restart with each new image of ours.
      initContainers:
        - name: valkey-password
          image: allocator-server
          command: [allocctl]
          args: [password, allocrouter-valkey, --namespace=$(NAMESPACE)]
          env:
            - name: NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
          resources:
            requests: {cpu: 100m, memory: 64Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: service-account, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
      containers:
        - name: allocator-server
          image: allocator-server
          env:
            - {name: POLICIES, value: /etc/allocrouter/policies}
            - {name: TLS_DIR, value: /etc/allocrouter/tls}
            - {name: CLIENT_CA_DIR, value: /etc/allocrouter/client-ca}
            - name: VALKEY_PASSWORD
              valueFrom:
                secretKeyRef: {name: allocrouter-valkey, key: password}
            - {name: STORE, value: "redis://:$(VALKEY_PASSWORD)@allocrouter-valkey:6379"}
            - {name: STORE_WAIT, value: 10m}
            - {name: ADMIN_PORT, value: "9090"} # other pods get only /metrics from it
            - {name: READINESS_SHUTDOWN_DURATION, value: 18s}
            - {name: GOMEMLIMIT, value: 400MiB}
            - {name: GOGC, value: "400"} # a small heap is otherwise collected many times a second
          ports:
            - {name: api, containerPort: 8443}
            - {name: health, containerPort: 8080}
            - {name: admin, containerPort: 9090}
          # The health port answers only once the store and the policies have been read.
          startupProbe:
            httpGet: {path: /live, port: health}
            periodSeconds: 2
            failureThreshold: 330 # past STORE_WAIT
          readinessProbe:
            httpGet: {path: /ready, port: health}
            periodSeconds: 3
          livenessProbe:
            httpGet: {path: /live, port: health}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 100m, memory: 64Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: policies, mountPath: /etc/allocrouter/policies, readOnly: true}
            - {name: tls, mountPath: /etc/allocrouter/tls, readOnly: true}
            - {name: client-ca, mountPath: /etc/allocrouter/client-ca, readOnly: true}
      volumes:
        - name: service-account # so that the init container has a token, whether or not the server has
          projected:
            sources:
              - serviceAccountToken: {path: token}
              - configMap: {name: kube-root-ca.crt}
        - name: policies
          secret: {secretName: allocrouter-policies, optional: true} # not needed with KUBERNETES
        - name: tls
          secret: {secretName: allocrouter-tls}
        - name: client-ca
          secret: {secretName: allocrouter-client-ca}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: allocrouter
  namespace: allocrouter
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: allocrouter}
