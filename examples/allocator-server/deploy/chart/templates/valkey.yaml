{{- define "allocrouter.passwordRules" }}
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [{{ include "allocrouter.resourceName" . }}-valkey]
  verbs: [get, update]
{{- end }}

{{- if include "allocrouter.runsValkey" . }}
{{- $valkey := .Values.valkey }}
{{- $name := print (include "allocrouter.resourceName" .) "-valkey" }}
{{- $selector := include "allocrouter.selector" (dict "root" . "component" "valkey") }}
# The server's first pod writes the password. So the chart renders the same each time, and no upgrade changes it.
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "allocrouter.resourceLabels" . | nindent 4 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "allocrouter.resourceLabels" . | nindent 4 }}
spec:
  replicas: 1
  # Two at once would each hold some of the keys.
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- $selector | nindent 6 }}
  # Nothing here may change with the chart's version or the server's image, or an upgrade would empty the store.
  template:
    metadata:
      labels: {{- $selector | nindent 8 }}
      {{- with $valkey.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- include "allocrouter.podDefaults" . | nindent 6 }}
      automountServiceAccountToken: false
      {{- include "allocrouter.placement" $valkey | indent 6 }}
      containers:
        - name: valkey
          {{- include "allocrouter.imageFields" $valkey.image | nindent 10 }}
          securityContext: {{ include "allocrouter.withoutNulls" .Values.securityContext }}
          command: [valkey-server]
          args: [
            --port, {{ quote $valkey.port }},
            --requirepass, $(VALKEY_PASSWORD),
            --maxmemory, {{ div (mul (include "allocrouter.limitMiB" $valkey.resources) 3) 4 }}mb,
            --maxmemory-policy, noeviction,
            --save, ""]
          env:
            - name: VALKEY_PASSWORD
              valueFrom:
                secretKeyRef: {name: {{ $name }}, key: password}
          ports:
            - {name: valkey, containerPort: {{ $valkey.port }}}
          readinessProbe:
            tcpSocket: {port: valkey}
            periodSeconds: 3
          resources: {{- toYaml $valkey.resources | nindent 12 }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "allocrouter.resourceLabels" . | nindent 4 }}
spec:
  selector: {{- $selector | nindent 4 }}
  ports:
    - {name: tcp-valkey, port: {{ $valkey.port }}, targetPort: valkey}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "allocrouter.resourceLabels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- $selector | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: {{ $valkey.port }}}]
      from:
        - podSelector:
            matchLabels: {{- include "allocrouter.serverSelector" . | nindent 14 }}
{{- $rules := include "allocrouter.passwordRules" . }}
{{- $account := include "allocrouter.resourceName" . }}
{{- include "allocrouter.grant" (dict "root" . "purpose" "password" "account" $account "namespaces" (list .Release.Namespace) "rules" $rules) }}
{{- end }}
