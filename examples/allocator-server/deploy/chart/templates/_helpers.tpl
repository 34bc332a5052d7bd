{{/* In a parent chart, .Chart.Name is the alias. */}}
{{- define "allocrouter.appName" -}}
{{ default .Chart.Name .Values.nameOverride | lower | replace "_" "-" | trunc 63 | trimSuffix "-" }}
{{- end }}

{{/*
It is short enough for a CronJob's name, with "-reaper" after it. An alias is never dropped or cut off, or two could get one name.
A parent chart's templates replace ours of the same name, so none has a name that "helm create" gives.
*/}}
{{- define "allocrouter.resourceName" -}}
{{- $app := include "allocrouter.appName" . -}}
{{- $name := print .Release.Name "-" $app -}}
{{- if .Values.fullnameOverride -}}
{{- $name = .Values.fullnameOverride -}}
{{- else if eq $app "allocrouter" -}}
{{- $name = ternary .Release.Name $name (contains $app .Release.Name) -}}
{{- else if gt (len $name) 45 -}}
{{- $name = print (trunc 36 $name) "-" (sha256sum $name | trunc 8) -}}
{{- end -}}
{{- $name | trunc 45 | trimSuffix "-" -}}
{{- end }}

{{- define "allocrouter.resourceLabels" -}}
app.kubernetes.io/name: {{ include "allocrouter.appName" . | quote }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ .Chart.Name }}-{{ .Chart.Version | replace "+" "_" }}
{{- end }}

{{/* Selects the pods of one "component", such as the server. */}}
{{- define "allocrouter.selector" -}}
app.kubernetes.io/name: {{ include "allocrouter.appName" .root | quote }}
app.kubernetes.io/instance: {{ .root.Release.Name | quote }}
app.kubernetes.io/component: {{ .component }}
{{- end }}

{{- define "allocrouter.serverSelector" -}}
{{ include "allocrouter.selector" (dict "root" . "component" "server") }}
{{- end }}

{{/* The Prometheus job, by which the alerts of one release ignore the pods of another. */}}
{{- define "allocrouter.job" -}}
{{ .Release.Namespace }}/{{ include "allocrouter.resourceName" . }}
{{- end }}

{{/* The shutdown delay, the longest call, and time to spare. */}}
{{- define "allocrouter.graceSeconds" -}}
{{ add .Values.server.shutdownDelaySeconds .Values.server.callTimeoutSeconds 12 }}
{{- end }}

{{/* Writes a map without its null or empty entries. A null in a parent chart's values.yaml may not reach us, and "" does. */}}
{{- define "allocrouter.withoutNulls" -}}
{{- $kept := dict }}
{{- range $key, $value := . }}
{{- if not (or (kindIs "invalid" $value) (eq (toString $value) "")) }}
{{- $_ := set $kept $key $value }}
{{- end }}
{{- end }}
{{- toJson $kept }}
{{- end }}

{{- define "allocrouter.podDefaults" -}}
# A Service named "grpc" would set GRPC_PORT.
enableServiceLinks: false
securityContext: {{ include "allocrouter.withoutNulls" .Values.podSecurityContext }}
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ if kindIs "map" . }}{{ quote .name }}{{ else }}{{ quote . }}{{ end }}
  {{- end }}
{{- end }}
{{- end }}

{{/* Takes the values of one component. */}}
{{- define "allocrouter.placement" -}}
{{- range $field := list "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
{{- with get $ $field }}
{{ $field }}: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}

{{/* A tag of digits arrives as a float, which would be written with an exponent. */}}
{{- define "allocrouter.imageFields" -}}
{{- $tag := ternary (int64 .tag | toString) (default "" .tag) (kindIs "float64" .tag) -}}
image: "{{ .repository }}{{ with $tag }}:{{ . }}{{ end }}{{ with .digest }}@{{ . }}{{ end }}"
{{- with .pullPolicy }}
imagePullPolicy: {{ . }}
{{- end }}
{{- end }}

{{- define "allocrouter.containerDefaults" -}}
{{ include "allocrouter.imageFields" .Values.image }}
securityContext: {{ include "allocrouter.withoutNulls" .Values.securityContext }}
{{- end }}

{{/* The memory limit of some resources in MiB, from any quantity that Kubernetes takes. It is empty if there is none. */}}
{{- define "allocrouter.limitMiB" -}}
{{- with ((.).limits).memory }}
{{- $unit := regexFind "[a-zA-Z]+$" (toString .) }}
{{- $units := dict "" 1 "m" 0.001 "k" 1e3 "M" 1e6 "G" 1e9 "T" 1e12 "P" 1e15 "E" 1e18 }}
{{- $_ := merge $units (dict "Ki" 0x400 "Mi" 0x100000 "Gi" 0x40000000 "Ti" 0x10000000000 "Pi" 0x4000000000000 "Ei" 0x1000000000000000) }}
{{- with divf (mulf (trimSuffix $unit (toString .)) (get $units $unit)) 0x100000 | int64 }}{{ . }}{{ end }}
{{- end }}
{{- end }}

{{/* Each of these is "true" or empty. */}}

{{- define "allocrouter.hasOwnStore" -}}
{{- if or .Values.store.secret (include "allocrouter.extraFlag" (list . "store")) }}true{{ end }}
{{- end }}

{{- define "allocrouter.runsValkey" -}}
{{- if and .Values.server.enabled .Values.valkey.enabled (not (include "allocrouter.hasOwnStore" .)) }}true{{ end }}
{{- end }}

{{- define "allocrouter.runsReaper" -}}
{{- $isNeeded := and .Values.server.enabled (ne .Values.local.mode "none") }}
{{- if ternary $isNeeded .Values.reaper.enabled (eq (toString .Values.reaper.enabled) "auto") }}true{{ end }}
{{- end }}

{{- define "allocrouter.reaperHasMetrics" -}}
{{- if and (include "allocrouter.runsReaper" .) (not .Values.reaper.schedule) }}true{{ end }}
{{- end }}

{{/* Takes the root and a flag's name, and says whether server.extraArgs or server.extraEnv sets that flag. */}}
{{- define "allocrouter.extraFlag" -}}
{{- $server := (first .).Values.server }}
{{- $flag := last . }}
{{- $isSet := false }}
{{- range $server.extraArgs }}
{{- $isSet = or $isSet (and (regexMatch (printf "^--%s(=|$)" $flag) (toString .)) (ne (toString .) (printf "--%s=false" $flag))) }}
{{- end }}
{{- range $server.extraEnv }}
{{- $isSet = or $isSet (and (eq .name ($flag | upper | replace "-" "_")) (ne (toString .value) "false")) }}
{{- end }}
{{- if $isSet }}true{{ end }}
{{- end }}

{{/*
Grants "rules" to the service account "account" in each of "namespaces", or everywhere for "*".
The names have the release's namespace, since releases from several may grant in one.
*/}}
{{- define "allocrouter.grant" -}}
{{- $name := printf "%s:%s:%s" .root.Release.Namespace (include "allocrouter.resourceName" .root) .purpose -}}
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
  labels: {{- include "allocrouter.resourceLabels" $.root | nindent 4 }}
rules: {{- $.rules | trim | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ quote $name }}
  {{- if eq $kind "Role" }}
  namespace: {{ quote $namespace }}
  {{- end }}
  labels: {{- include "allocrouter.resourceLabels" $.root | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ quote $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $.account }}, namespace: {{ quote $.root.Release.Namespace }}}
{{- end }}
{{- end }}
