{{- define "allocrouter.podMonitor" }}
{{- $root := .root }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "allocrouter.resourceName" $root }}{{ .suffix }}
  namespace: {{ quote $root.Release.Namespace }}
  labels: {{- merge (include "allocrouter.resourceLabels" $root | fromYaml) (default dict $root.Values.podMonitor.labels) | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "allocrouter.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: {{ .port }}
      path: /metrics
      interval: {{ $root.Values.podMonitor.interval }}
      relabelings:
        - {action: replace, targetLabel: job, replacement: {{ print (include "allocrouter.job" $root) .suffix | quote }}}
{{- end }}

{{- if and .Values.podMonitor.enabled .Values.server.enabled }}
{{- include "allocrouter.podMonitor" (dict "root" . "component" "server" "suffix" "" "port" "admin") }}
{{- end }}
{{- if and .Values.podMonitor.enabled (include "allocrouter.reaperHasMetrics" .) }}
{{- include "allocrouter.podMonitor" (dict "root" . "component" "reaper" "suffix" "-reaper" "port" "metrics") }}
{{- end }}
