{{- define "allocrouter.reapRules" }}
- apiGroups: [agones.dev]
  resources: [gameservers]
  verbs: [list, delete]
{{- end }}

{{- if .Values.reaper.enabled }}
{{- $reaper := .Values.reaper }}
{{- $account := print (include "allocrouter.name" .) "-reaper" }}
apiVersion: batch/v1
kind: CronJob
metadata:
  name: {{ include "allocrouter.name" . }}-reaper
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "allocrouter.labels" . | nindent 4 }}
spec:
  schedule: {{ quote $reaper.schedule }}
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      # The next run is the retry.
      backoffLimit: 0
      activeDeadlineSeconds: 600
      template:
        metadata:
          labels:
            {{- include "allocrouter.labels" . | nindent 12 }}
            app.kubernetes.io/component: reaper
        spec:
          {{- include "allocrouter.podDefaults" . | nindent 10 }}
          serviceAccountName: {{ $account }}
          automountServiceAccountToken: true
          restartPolicy: Never
          {{- range $field := list "nodeSelector" "tolerations" }}
          {{- with get $reaper $field }}
          {{ $field }}: {{- toYaml . | nindent 12 }}
          {{- end }}
          {{- end }}
          containers:
            - name: allocctl
              {{- include "allocrouter.containerDefaults" . | nindent 14 }}
              command: [allocctl]
              args:
                - orphans
                - reap
                - --min-age={{ int $reaper.minAgeSeconds }}s
                {{- range without $reaper.namespaces "*" }}
                - --namespace={{ . }}
                {{- end }}
                {{- if $reaper.dryRun }}
                - --dry-run
                {{- end }}
              resources: {{- toYaml $reaper.resources | nindent 16 }}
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
