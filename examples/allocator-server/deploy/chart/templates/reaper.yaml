{{- define "allocrouter.reapRules" }}
- apiGroups: [agones.dev]
  resources: [gameservers]
  verbs: [list, delete{{ if not .Values.reaper.schedule }}, watch, patch{{ end }}]
{{- end }}

{{/* Agones' allocator serves any namespace, so local.namespaces may not have been set for it. */}}
{{- define "allocrouter.reapedNamespaces" -}}
{{- $local := .Values.local.namespaces }}
{{- if and (eq .Values.local.mode "allocator") (not (has "*" $local)) }}
{{- $local = append $local .Values.server.defaultNamespace | uniq }}
{{- end }}
{{- default $local .Values.reaper.namespaces | toJson }}
{{- end }}

{{- define "allocrouter.reaperPod" -}}
{{- $reaper := .Values.reaper -}}
metadata:
  labels:
    {{- include "allocrouter.resourceLabels" . | nindent 4 }}
    app.kubernetes.io/component: reaper
spec:
  {{- include "allocrouter.podDefaults" . | nindent 2 }}
  serviceAccountName: {{ include "allocrouter.resourceName" . }}-reaper
  automountServiceAccountToken: true
  restartPolicy: {{ if $reaper.schedule }}Never{{ else }}Always{{ end }}
  {{- include "allocrouter.placement" $reaper | indent 2 }}
  containers:
    - name: allocctl
      {{- include "allocrouter.containerDefaults" . | nindent 6 }}
      command: [allocctl]
      args:
        - orphans
        - reap
        {{- if not $reaper.schedule }}
        - --watch
        - --metrics-address=:{{ $reaper.metricsPort }}
        {{- end }}
        - --min-age={{ int $reaper.minAgeSeconds }}s
        {{- range without (include "allocrouter.reapedNamespaces" . | fromJsonArray) "*" }}
        - --namespace={{ . }}
        {{- end }}
        {{- if $reaper.dryRun }}
        - --dry-run
        {{- end }}
      {{- if not $reaper.schedule }}
      ports:
        - {name: metrics, containerPort: {{ $reaper.metricsPort }}}
      {{- end }}
      resources: {{- toYaml $reaper.resources | nindent 8 }}
{{- end }}

{{- if include "allocrouter.runsReaper" . }}
{{- $reaper := .Values.reaper }}
{{- $account := print (include "allocrouter.resourceName" .) "-reaper" }}
apiVersion: {{ if $reaper.schedule }}batch/v1{{ else }}apps/v1{{ end }}
kind: {{ if $reaper.schedule }}CronJob{{ else }}Deployment{{ end }}
metadata:
  name: {{ include "allocrouter.resourceName" . }}-reaper
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "allocrouter.resourceLabels" . | nindent 4 }}
spec:
  {{- if $reaper.schedule }}
  schedule: {{ quote $reaper.schedule }}
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      # The next run is the retry.
      backoffLimit: 0
      activeDeadlineSeconds: 600
      template: {{- include "allocrouter.reaperPod" . | nindent 8 }}
  {{- else }}
  # Two do no harm, as during a rollout.
  replicas: 1
  selector:
    matchLabels: {{- include "allocrouter.selector" (dict "root" . "component" "reaper") | nindent 6 }}
  template: {{- include "allocrouter.reaperPod" . | nindent 4 }}
  {{- end }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "allocrouter.resourceName" . }}-reaper
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "allocrouter.resourceLabels" . | nindent 4 }}
{{- $rules := include "allocrouter.reapRules" . }}
{{- $namespaces := include "allocrouter.reapedNamespaces" . | fromJsonArray }}
{{- include "allocrouter.grant" (dict "root" . "purpose" "reap" "account" $account "namespaces" $namespaces "rules" $rules) }}
{{- end }}
