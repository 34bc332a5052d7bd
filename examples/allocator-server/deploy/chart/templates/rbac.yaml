{{- define "allocrouter.policyRules" }}
- apiGroups: [multicluster.agones.dev]
  resources: [gameserverallocationpolicies]
  verbs: [list, watch]
{{- /* A rule with no names would grant every Secret. */}}
{{- with .Values.policies.secretNames }}
- apiGroups: [""]
  resources: [secrets]
  resourceNames: {{ toJson . }}
  verbs: [list, watch]
{{- end }}
{{- end }}

{{- define "allocrouter.allocateRules" }}
- apiGroups: [allocation.agones.dev]
  resources: [gameserverallocations]
  verbs: [create]
{{- end }}

{{- define "allocrouter.inProcessRules" }}
- apiGroups: [agones.dev]
  resources: [gameservers]
  verbs: [get, list, watch, patch]
- apiGroups: [agones.dev]
  resources: [fleets]
  verbs: [list, watch]
- apiGroups: [""]
  resources: [events]
  verbs: [create]
{{- end }}

{{- if .Values.server.enabled }}
{{- $account := include "allocrouter.resourceName" . }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "allocrouter.resourceName" . }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "allocrouter.resourceLabels" . | nindent 4 }}
{{- if eq .Values.policies.source "kubernetes" }}
{{- $rules := include "allocrouter.policyRules" . }}
{{- include "allocrouter.grant" (dict "root" . "purpose" "policies" "account" $account "namespaces" .Values.policies.namespaces "rules" $rules) }}
{{- end }}
{{- with get (dict "inProcess" "allocrouter.inProcessRules" "kubernetes" "allocrouter.allocateRules") .Values.local.mode }}
{{- $rules := include . $ }}
{{- include "allocrouter.grant" (dict "root" $ "purpose" "allocate" "account" $account "namespaces" $.Values.local.namespaces "rules" $rules) }}
{{- end }}
{{- end }}
