{{- if and .Values.server.enabled .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "allocrouter.resourceName" . }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "allocrouter.resourceLabels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "allocrouter.serverSelector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    # Load balancers check this port from addresses that are not known here.
    - ports: [{port: {{ .Values.server.ports.health }}}]
    - ports: [{port: {{ .Values.server.ports.api }}}]
      {{- with .Values.networkPolicy.clients }}
      from: {{- toYaml . | nindent 8 }}
      {{- end }}
    {{- if .Values.autoscaler.enabled }}
    - ports: [{port: {{ .Values.autoscaler.port }}}]
      {{- with .Values.autoscaler.clients }}
      from: {{- toYaml . | nindent 8 }}
      {{- end }}
    {{- end }}
    {{- with .Values.networkPolicy.monitoring }}
    - ports: [{port: {{ $.Values.server.ports.admin }}}]
      from: {{- toYaml . | nindent 8 }}
    {{- end }}
{{- end }}
