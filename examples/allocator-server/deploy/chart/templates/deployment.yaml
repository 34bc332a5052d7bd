{{- if .Values.server.enabled }}
{{- $server := .Values.server }}
{{- $folders := include "allocrouter.folders" . | fromYaml }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "allocrouter.name" . }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "allocrouter.labels" . | nindent 4 }}
spec:
  replicas: {{ $server.replicas }}
  # A load balancer takes some seconds to use a new pod. The old one stays that long.
  minReadySeconds: 10
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {{- include "allocrouter.serverSelector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "allocrouter.serverSelector" . | fromYaml) $server.podLabels | toYaml | nindent 8 }}
        {{- if eq .Values.service.loadBalancer "aws" }}
        # For a controller whose webhook selects pods as well as namespaces.
        elbv2.k8s.aws/pod-readiness-gate-inject: enabled
        {{- end }}
      {{- with $server.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- include "allocrouter.podDefaults" . | nindent 6 }}
      serviceAccountName: {{ include "allocrouter.name" . }}
      automountServiceAccountToken: {{ or (eq .Values.policies.source "kubernetes") (has .Values.local.mode (list "inProcess" "kubernetes")) }}
      terminationGracePeriodSeconds: {{ include "allocrouter.graceSeconds" . }}
      {{- range $field := list "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $server $field }}
      {{ $field }}: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      topologySpreadConstraints:
        {{- range list "topology.kubernetes.io/zone" "kubernetes.io/hostname" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "allocrouter.serverSelector" $ | nindent 14 }}
        {{- end }}
      containers:
        - name: allocator-server
          {{- include "allocrouter.containerDefaults" . | nindent 10 }}
          args: {{- include "allocrouter.args" . | nindent 12 }}
          {{- with include "allocrouter.env" . | trim }}
          env: {{- nindent 12 . }}
          {{- end }}
          ports:
            {{- range $name, $port := $server.ports }}
            - {name: {{ $name }}, containerPort: {{ $port }}}
            {{- end }}
            {{- if (.Values.autoscaler).enabled }}
            - {name: autoscaler, containerPort: {{ .Values.autoscaler.port }}}
            {{- end }}
          # The health port answers only once the store and the policies have been read.
          startupProbe:
            httpGet: {path: /live, port: health}
            periodSeconds: 2
            failureThreshold: 30
          readinessProbe:
            httpGet: {path: /ready, port: health}
            periodSeconds: 3
          livenessProbe:
            httpGet: {path: /live, port: health}
            timeoutSeconds: 5
          resources: {{- toYaml $server.resources | nindent 12 }}
          {{- with $folders }}
          volumeMounts:
            {{- range $folder, $_ := . }}
            - {name: {{ include "allocrouter.volumeName" $folder }}, mountPath: /etc/allocrouter/{{ $folder }}, readOnly: true}
            {{- end }}
          {{- end }}
      {{- with $folders }}
      volumes:
        {{- range $folder, $source := . }}
        - name: {{ include "allocrouter.volumeName" $folder }}
          {{- toYaml $source | nindent 10 }}
        {{- end }}
      {{- end }}
{{- end }}
