{{- define "allocrouter.reapRules" }}
- apiGroups: [agones.dev]
  resources: [gameservers]
  verbs: [list, delete{{ if not .Values.reaper.schedule }}, watch, patch{{ end }}]
{{- end }}

{{- define "allocrouter.reaperPod" -}}
{{- $reaper := .Values.reaper -}}
metadata:
  labels:
    {{- include "allocrouter.labels" . | nindent 4 }}
    app.kubernetes.io/component: reaper
spec:
  {{- include "allocrouter.podDefaults" . | nindent 2 }}
  serviceAccountName: {{ include "allocrouter.name" . }}-reaper
  automountServiceAccountToken: true
  restartPolicy: {{ if $reaper.schedule }}Never{{ else }}Always{{ end }}
  {{- range $field := list "nodeSelector" "tolerations" }}
  {{- with get $reaper $field }}
  {{ $field }}: {{- toYaml . | nindent 4 }}
  {{- end }}
  {{- end }}
  containers:
    - name: allocctl
      {{- include "allocrouter.containerDefaults" . | nindent 6 }}
      command: [allocctl]
      args:
        - orphans
        - reap
        {{- if not $reaper.schedule }}
        - --watch
        {{- end }}
        - --min-age={{ int $reaper.minAgeSeconds }}s
        {{- range without $reaper.namespaces "*" }}
        - --namespace={{ . }}
        {{- end }}
        {{- if $reaper.dryRun }}
        - --dry-run
        {{- end }}
      resources: {{- toYaml $reaper.resources | nindent 8 }}
{{- end }}

{{- if .Values.reaper.enabled }}
{{- $reaper := .Values.reaper }}
{{- $account := print (include "allocrouter.name" .) "-reaper" }}
apiVersion: {{ if $reaper.schedule }}batch/v1{{ else }}apps/v1{{ end }}
kind: {{ if $reaper.schedule }}CronJob{{ else }}Deployment{{ end }}
metadata:
  name: {{ include "allocrouter.name" . }}-reaper
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "allocrouter.labels" . | nindent 4 }}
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
    matchLabels:
      app.kubernetes.io/name: allocrouter
      app.kubernetes.io/instance: {{ quote .Release.Name }}
      app.kubernetes.io/component: reaper
  template: {{- include "allocrouter.reaperPod" . | nindent 4 }}
  {{- end }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "allocrouter.name" . }}-reaper
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "allocrouter.labels" . | nindent 4 }}
{{- $rules := include "allocrouter.reapRules" . }}
{{- include "allocrouter.grant" (dict "root" . "purpose" "reap" "account" $account "namespaces" $reaper.namespaces "rules" $rules) }}
{{- end }}
