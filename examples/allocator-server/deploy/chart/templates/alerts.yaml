{{- $server := ternary (.Files.Get "files/alerts.yaml") "" .Values.server.enabled }}
{{- $reaper := ternary (.Files.Get "files/reaper-alerts.yaml") "" (eq (include "allocrouter.reaperHasMetrics" .) "true") }}
{{- if and .Values.alerts.enabled (or $server $reaper) }}
{{- range .Values.alerts.disabled }}
{{- if not (contains (printf "alert: %s\n" .) (print ($.Files.Get "files/alerts.yaml") ($.Files.Get "files/reaper-alerts.yaml"))) }}
{{- fail (printf "alerts.disabled: there is no alert %q" .) }}
{{- end }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "allocrouter.resourceName" . }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- merge (include "allocrouter.resourceLabels" . | fromYaml) (default dict .Values.alerts.labels) | toYaml | nindent 4 }}
spec:
  groups:
    {{- range $text := compact (list $server $reaper) }}
    {{- $text = replace `job="allocrouter` (print `job="` (include "allocrouter.job" $)) $text }}
    {{- with $.Values.alerts.runbookURL }}
    {{- $text = replace "https://github.com/allocrouter/allocrouter/blob/main/docs/runbooks.md" . $text }}
    {{- end }}
    {{- $group := first (fromYaml $text).groups }}
    {{- $rules := list }}
    {{- range $group.rules }}
    {{- if not (has .alert $.Values.alerts.disabled) }}
    {{- $rules = append $rules . }}
    {{- end }}
    {{- end }}
    - name: {{ $group.name }}
      rules: {{- toYaml $rules | nindent 8 }}
    {{- end }}
{{- end }}
