{{- if .Values.dashboard.enabled }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "allocrouter.resourceName" . }}-dashboard
  namespace: {{ quote .Release.Namespace }}
  labels: {{- merge (include "allocrouter.resourceLabels" . | fromYaml) (default dict .Values.dashboard.labels) | toYaml | nindent 4 }}
data:
  allocrouter.json: | {{- .Files.Get "files/dashboard.json" | trim | nindent 4 }}
{{- end }}
