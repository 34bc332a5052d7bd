{{- if and .Values.server.enabled .Values.tls.certManager.enabled }}
{{- $service := printf "%s.%s" (include "allocrouter.name" .) .Release.Namespace }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: {{ include "allocrouter.name" . }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "allocrouter.labels" . | nindent 4 }}
spec:
  secretName: {{ quote .Values.tls.secret }}
  {{- with .Values.tls.certManager }}
  issuerRef: {{- toYaml .issuerRef | nindent 4 }}
  dnsNames: {{ concat (list $service (print $service ".svc") (print $service ".svc.cluster.local")) .dnsNames | uniq | toJson }}
  {{- with .ipAddresses }}
  ipAddresses: {{ toJson . }}
  {{- end }}
  {{- end }}
  usages: [digital signature, server auth]
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Always}
{{- end }}
