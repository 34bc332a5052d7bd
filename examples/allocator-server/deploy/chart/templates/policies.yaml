{{- if and .Values.server.enabled (eq .Values.policies.source "inline") }}
# The server reads a changed file by itself, so a new policy needs no rollout.
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "allocrouter.resourceName" . }}-inline-policies
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "allocrouter.resourceLabels" . | nindent 4 }}
data:
  policies.yaml: |
    {{- range .Values.policies.inline }}
    ---
    {{- merge (dict "apiVersion" "multicluster.agones.dev/v1" "kind" "GameServerAllocationPolicy") . | toYaml | nindent 4 }}
    {{- end }}
{{- end }}
