{{- if and .Values.server.enabled .Values.tls.certManager.enabled }}
{{- $service := printf "%s.%s" (include "allocrouter.resourceName" .) .Release.Namespace }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: {{ include "allocrouter.resourceName" . }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "allocrouter.resourceLabels" . | nindent 4 }}
spec:
  secretName: {{ quote .Values.tls.secret }}
  {{- with .Values.tls.certManager }}
  issuerRef: {{- toYaml .issuerRef | nindent 4 }}
  {{- $serviceNames := ternary (list $service (print $service ".svc") (print $service ".svc.cluster.local")) (list) .serviceNames }}
  {{- with concat $serviceNames (default (list) .dnsNames) | uniq }}
  dnsNames: {{ toJson . }}
  {{- end }}
  {{- with .ipAddresses }}
  ipAddresses: {{ toJson . }}
  {{- end }}
  {{- end }}
  usages: [digital signature, server auth]
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Always}
{{- end }}
