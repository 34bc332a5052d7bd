{{- if and .Values.server.enabled .Values.alerts.enabled }}
{{- $text := .Files.Get "files/alerts.yaml" | replace `job="allocrouter"` (printf "job=%q" (include "allocrouter.job" .)) }}
{{- with .Values.alerts.runbookURL }}
{{- $text = replace "https://github.com/allocrouter/allocrouter/blob/main/docs/runbooks.md" . $text }}
{{- end }}
{{- $group := first (fromYaml $text).groups }}
{{- range .Values.alerts.disabled }}
{{- if not (contains (printf "alert: %s\n" .) $text) }}
{{- fail (printf "alerts.disabled: there is no alert %q" .) }}
{{- end }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "allocrouter.name" . }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- merge (include "allocrouter.labels" . | fromYaml) .Values.alerts.labels | toYaml | nindent 4 }}
spec:
  groups:
    - name: {{ $group.name }}
      rules:
        {{- range $group.rules }}
        {{- if not (has .alert $.Values.alerts.disabled) }}
        {{- list . | toYaml | nindent 8 }}
        {{- end }}
        {{- end }}
{{- end }}
