{{- if and .Values.server.enabled .Values.disruptionBudget.enabled }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "allocrouter.resourceName" . }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "allocrouter.resourceLabels" . | nindent 4 }}
spec:
  maxUnavailable: {{ .Values.disruptionBudget.maxUnavailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "allocrouter.serverSelector" . | nindent 6 }}
{{- end }}
