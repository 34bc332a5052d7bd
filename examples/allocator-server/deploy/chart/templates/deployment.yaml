{{- if .Values.server.enabled }}
{{- $server := .Values.server }}
{{- $folders := include "allocrouter.folders" . | fromYaml }}
{{- $runsValkey := include "allocrouter.runsValkey" . }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "allocrouter.resourceName" . }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "allocrouter.resourceLabels" . | nindent 4 }}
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
        {{- merge (include "allocrouter.serverSelector" . | fromYaml) (default dict $server.podLabels) | toYaml | nindent 8 }}
        {{- if eq .Values.service.loadBalancer "aws" }}
        # For a controller whose webhook selects pods as well as namespaces.
        elbv2.k8s.aws/pod-readiness-gate-inject: enabled
        {{- end }}
      {{- with $server.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- include "allocrouter.podDefaults" . | nindent 6 }}
      serviceAccountName: {{ include "allocrouter.resourceName" . }}
      automountServiceAccountToken: {{ include "allocrouter.usesKubernetes" . }}
      terminationGracePeriodSeconds: {{ include "allocrouter.graceSeconds" . }}
      {{- include "allocrouter.placement" $server | indent 6 }}
      topologySpreadConstraints:
        {{- range list "topology.kubernetes.io/zone" "kubernetes.io/hostname" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "allocrouter.serverSelector" $ | nindent 14 }}
        {{- end }}
      {{- if $runsValkey }}
      # It is not in Valkey's pod, which would then restart with each new image of ours.
      initContainers:
        - name: valkey-password
          {{- include "allocrouter.containerDefaults" . | nindent 10 }}
          command: [allocctl]
          args: [password, {{ include "allocrouter.resourceName" . }}-valkey, --namespace={{ .Release.Namespace }}]
          resources: {{- toYaml $server.resources | nindent 12 }}
          volumeMounts:
            - {name: service-account, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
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
            {{- if .Values.autoscaler.enabled }}
            - {name: autoscaler, containerPort: {{ .Values.autoscaler.port }}}
            {{- end }}
          # The health port answers only once the store and the policies have been read.
          startupProbe:
            httpGet: {path: /live, port: health}
            periodSeconds: 2
            failureThreshold: {{ if $runsValkey }}330 # past --store-wait{{ else }}30{{ end }}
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
      {{- if or $folders $runsValkey }}
      volumes:
        {{- if $runsValkey }}
        # So that the init container has a token, whether or not the server has.
        - name: service-account
          projected:
            sources:
              - serviceAccountToken: {path: token}
              - configMap: {name: kube-root-ca.crt}
        {{- end }}
        {{- range $folder, $source := $folders }}
        - name: {{ include "allocrouter.volumeName" $folder }}
          {{- toYaml $source | nindent 10 }}
        {{- end }}
      {{- end }}
{{- end }}
