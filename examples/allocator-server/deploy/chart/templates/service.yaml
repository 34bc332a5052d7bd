{{/* The kustomize folders aws, azure and gcp have the same settings, and docs/installing.md has the reasons. */}}
{{- define "allocrouter.annotations.aws" }}
service.beta.kubernetes.io/aws-load-balancer-type: external
service.beta.kubernetes.io/aws-load-balancer-scheme: {{ ternary "internal" "internet-facing" .Values.service.internal }}
service.beta.kubernetes.io/aws-load-balancer-nlb-target-type: ip
service.beta.kubernetes.io/aws-load-balancer-attributes: load_balancing.cross_zone.enabled=true
{{- $grace := include "allocrouter.graceSeconds" . }}
service.beta.kubernetes.io/aws-load-balancer-target-group-attributes: "deregistration_delay.timeout_seconds={{ $grace }},\
  target_health_state.unhealthy.connection_termination.enabled=false,\
  target_health_state.unhealthy.draining_interval_seconds={{ $grace }}"
service.beta.kubernetes.io/aws-load-balancer-healthcheck-protocol: http
service.beta.kubernetes.io/aws-load-balancer-healthcheck-port: {{ quote .Values.server.ports.health }}
service.beta.kubernetes.io/aws-load-balancer-healthcheck-path: /ready
service.beta.kubernetes.io/aws-load-balancer-healthcheck-interval: "5"
service.beta.kubernetes.io/aws-load-balancer-healthcheck-timeout: "4"
service.beta.kubernetes.io/aws-load-balancer-healthcheck-unhealthy-threshold: "2"
{{- end }}

{{- define "allocrouter.annotations.azure" }}
service.beta.kubernetes.io/azure-load-balancer-tcp-idle-timeout: "10"
{{- if .Values.service.internal }}
service.beta.kubernetes.io/azure-load-balancer-internal: "true"
{{- end }}
{{- end }}

{{- define "allocrouter.annotations.gcp" }}
{{- if .Values.service.internal }}
networking.gke.io/load-balancer-type: Internal
{{- else }}
cloud.google.com/l4-rbs: enabled
{{- end }}
{{- end }}

{{- if .Values.server.enabled }}
{{- $cloud := .Values.service.loadBalancer }}
{{- $annotations := dict }}
{{- if ne $cloud "none" }}
{{- $annotations = include (print "allocrouter.annotations." $cloud) . | fromYaml }}
{{- end }}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "allocrouter.name" . }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "allocrouter.labels" . | nindent 4 }}
  {{- with mergeOverwrite $annotations .Values.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ ternary "ClusterIP" "LoadBalancer" (eq $cloud "none") }}
  {{- if has $cloud (list "azure" "gcp") }}
  externalTrafficPolicy: Local
  {{- end }}
  {{- with .Values.service.sourceRanges }}
  loadBalancerSourceRanges: {{ toJson . }}
  {{- end }}
  selector: {{- include "allocrouter.serverSelector" . | nindent 4 }}
  ports:
    - {name: api, port: {{ .Values.service.port }}, targetPort: api}
    {{- if (.Values.autoscaler).enabled }}
    - {name: autoscaler, port: {{ .Values.autoscaler.port }}, targetPort: autoscaler}
    {{- end }}
{{- end }}
