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

{{- define "allocrouter.serviceAnnotations" }}
{{- $annotations := dict }}
{{- if ne .Values.service.loadBalancer "none" }}
{{- $annotations = include (print "allocrouter.annotations." .Values.service.loadBalancer) . | fromYaml }}
{{- end }}
{{- mergeOverwrite $annotations (default dict .Values.service.annotations) | toJson }}
{{- end }}

{{/*
"true" if strangers on the internet can reach the load balancer. It goes by the final annotations, which may overrule
service.internal. A range of public addresses keeps strangers out only if it is a /16 or less, or for IPv6 a /32.
*/}}
{{- define "allocrouter.isPublic" }}
{{- $service := .Values.service }}
{{- $annotations := include "allocrouter.serviceAnnotations" . | fromJson }}
{{- $isInternal := get (dict
  "none" true
  "aws" (eq (get $annotations "service.beta.kubernetes.io/aws-load-balancer-scheme") "internal")
  "azure" (eq (get $annotations "service.beta.kubernetes.io/azure-load-balancer-internal") "true")
  "gcp" (eq (get $annotations "networking.gke.io/load-balancer-type") "Internal")) $service.loadBalancer }}
{{- $isWide := not $service.sourceRanges }}
{{- range $range := $service.sourceRanges }}
{{- $widest := ternary 32 16 (contains ":" .) }}
{{- range $private, $bits := dict `^10\.` 8 `^172\.(1[6-9]|2[0-9]|3[01])\.` 12 `^100\.(6[4-9]|[7-9][0-9]|1[01][0-9]|12[0-7])\.` 10 `^(?i)f[cd]..:` 7 }}
{{- $widest = ternary $bits $widest (regexMatch $private $range) }}
{{- end }}
{{- $isWide = or $isWide (lt (splitList "/" $range | last | atoi) $widest) }}
{{- end }}
{{- if and $isWide (not $isInternal) }}true{{ end }}
{{- end }}

{{- if .Values.server.enabled }}
{{- $cloud := .Values.service.loadBalancer }}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "allocrouter.resourceName" . }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "allocrouter.resourceLabels" . | nindent 4 }}
  {{- with include "allocrouter.serviceAnnotations" . | fromJson }}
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
    {{- if .Values.autoscaler.enabled }}
    - {name: autoscaler, port: {{ .Values.autoscaler.port }}, targetPort: autoscaler}
    {{- end }}
{{- end }}
