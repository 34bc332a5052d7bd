{{- if and .Values.server.enabled (eq .Values.local.mode "kubernetes") .Values.local.flowSchema }}
{{- $name := printf "%s.%s" (include "allocrouter.resourceName" .) .Release.Namespace }}
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata:
  name: {{ $name }}
  labels: {{- include "allocrouter.resourceLabels" . | nindent 4 }}
spec:
  type: Limited
  limited:
    nominalConcurrencyShares: 30
    limitResponse:
      type: Queue
      queuing: {queues: 1, handSize: 1, queueLengthLimit: 2000}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: {{ $name }}
  labels: {{- include "allocrouter.resourceLabels" . | nindent 4 }}
spec:
  priorityLevelConfiguration: {name: {{ $name }}}
  # Before service-accounts, which has 9000.
  matchingPrecedence: 8000
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount: {name: {{ include "allocrouter.resourceName" . }}, namespace: {{ quote .Release.Namespace }}}
      resourceRules:
        - {apiGroups: [allocation.agones.dev], resources: [gameserverallocations], verbs: [create], namespaces: ["*"]}
{{- end }}
