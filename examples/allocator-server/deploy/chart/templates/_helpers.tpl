{{/* It is short enough for a CronJob's name, with "-reaper" after it. */}}
{{- define "allocrouter.name" -}}
{{- $name := ternary .Release.Name (print .Release.Name "-allocrouter") (contains "allocrouter" .Release.Name) -}}
{{- $name | trunc 45 | trimSuffix "-" -}}
{{- end }}

{{- define "allocrouter.labels" -}}
app.kubernetes.io/name: allocrouter
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ .Chart.Name }}-{{ .Chart.Version | replace "+" "_" }}
{{- end }}

{{/* The component keeps the reaper's pods out of the Service and the disruption budget. */}}
{{- define "allocrouter.serverSelector" -}}
app.kubernetes.io/name: allocrouter
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/component: server
{{- end }}

{{/* The Prometheus job, by which the alerts of one release ignore the pods of another. */}}
{{- define "allocrouter.job" -}}
{{ .Release.Namespace }}/{{ include "allocrouter.name" . }}
{{- end }}

{{/* The shutdown delay, the longest call, and time to spare. */}}
{{- define "allocrouter.graceSeconds" -}}
{{ add .Values.server.shutdownDelaySeconds .Values.server.callTimeoutSeconds 12 }}
{{- end }}

{{- define "allocrouter.podDefaults" -}}
# A Service named "grpc" would set GRPC_PORT.
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- end }}

{{- define "allocrouter.containerDefaults" -}}
{{- with .Values.image -}}
image: "{{ .repository }}{{ with .tag }}:{{ . }}{{ end }}{{ with .digest }}@{{ . }}{{ end }}"
imagePullPolicy: {{ .pullPolicy }}
{{- end }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/*
Grants "rules" to the service account "account" in each of "namespaces", or everywhere for "*".
The names have the release's namespace, since releases from several may grant in one.
*/}}
{{- define "allocrouter.grant" -}}
{{- $name := printf "%s:%s:%s" .root.Release.Namespace (include "allocrouter.name" .root) .purpose -}}
{{- range $namespace := .namespaces }}
{{- $kind := ternary "ClusterRole" "Role" (eq $namespace "*") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ quote $name }}
  {{- if eq $kind "Role" }}
  namespace: {{ quote $namespace }}
  {{- end }}
  labels: {{- include "allocrouter.labels" $.root | nindent 4 }}
rules: {{- $.rules | trim | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ quote $name }}
  {{- if eq $kind "Role" }}
  namespace: {{ quote $namespace }}
  {{- end }}
  labels: {{- include "allocrouter.labels" $.root | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ quote $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $.account }}, namespace: {{ quote $.root.Release.Namespace }}}
{{- end }}
{{- end }}
