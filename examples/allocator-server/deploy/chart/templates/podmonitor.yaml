{{- if and .Values.server.enabled .Values.podMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "allocrouter.name" . }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- merge (include "allocrouter.labels" . | fromYaml) .Values.podMonitor.labels | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "allocrouter.serverSelector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: admin
      path: /metrics
      interval: {{ .Values.podMonitor.interval }}
      relabelings:
        - {action: replace, targetLabel: job, replacement: {{ include "allocrouter.job" . | quote }}}
{{- end }}
