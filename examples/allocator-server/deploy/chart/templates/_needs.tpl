{{/*
Lists what the server's pods need and the chart does not make, for the install notes. It is enough that one of "namespaces"
has it. "from" ends the kubectl command that makes it, and "first" has the commands that make its files.
*/}}
{{- define "allocrouter.needs" }}
{{- $here := list .Release.Namespace | toJson }}
{{- $host := printf "%s.%s.svc" (include "allocrouter.resourceName" .) .Release.Namespace }}
{{- $init := printf "test -d certs || allocctl certs init --host %s" $host }}

{{- with .Values.tls }}
{{- if and (ne .mode "none") (not .certManager.enabled) }}
- {kind: Secret, name: {{ quote .secret }}, namespaces: {{ $here }}, holds: the server's certificate,
   first: [{{ quote $init }}], from: --from-file certs/server}
{{- end }}
{{- if eq .mode "mutual" }}
- {kind: Secret, name: {{ quote .clientCASecret }}, namespaces: {{ $here }}, holds: the clients that may call,
   first: [{{ quote $init }}, test -d certs/clients/matchmaker || allocctl certs client matchmaker], from: --from-file certs/client-ca}
{{- end }}
{{- end }}

{{- with .Values.policies }}
{{- with get (dict "secret" "Secret" "configMap" "ConfigMap") .source }}
- {kind: {{ . }}, name: {{ quote $.Values.policies.name }}, namespaces: {{ $here }},
   holds: 'the policies, which "allocctl certs policy" writes', from: --from-file policies/}
{{- end }}
{{- $namespaces := ternary .namespaces (list $.Release.Namespace) (eq .source "kubernetes") }}
{{- if not (has "*" $namespaces) }}
{{- range .secretNames }}
- {kind: Secret, name: {{ quote . }}, namespaces: {{ toJson $namespaces }},
   holds: "tls.crt, tls.key and ca.crt for calling a cluster", from: --from-file {{ . }}/}
{{- end }}
{{- end }}
{{- end }}

{{- if and (eq .Values.local.mode "allocator") (ne .Values.local.tls "none") }}
- {kind: Secret, name: {{ quote .Values.local.secret }}, namespaces: {{ $here }},
   holds: "tls.crt, tls.key and ca.crt for calling Agones' allocator (see docs/migration.md)", from: --from-file migration/local}
{{- end }}

{{- with .Values.store.secret }}
- {kind: Secret, name: {{ quote . }}, namespaces: {{ $here }}, holds: the store's URL,
   from: '--from-literal {{ $.Values.store.key }}="${STORE:?set it to the URL}"'}
{{- end }}
{{- with .Values.store.tlsSecret }}
- {kind: Secret, name: {{ quote . }}, namespaces: {{ $here }}, holds: the files that the store's URL names, from: --from-file store-tls/}
{{- end }}

{{- with .Values.oidc.caSecret }}
- {kind: Secret, name: {{ quote . }}, namespaces: {{ $here }}, holds: the issuers' CAs, from: --from-file ca.crt}
{{- end }}
{{- range .Values.oidc.issuers }}
{{- if .tokenSecret }}
- {kind: Secret, name: {{ quote .tokenSecret }}, namespaces: {{ $here }}, holds: {{ print "a token for " .url | quote }},
   from: --from-file token}
{{- end }}
{{- end }}

{{- with .Values.autoscaler }}
{{- if .enabled }}
- {kind: Secret, name: {{ quote .tlsSecret }}, namespaces: {{ $here }}, holds: the webhook's certificate (see docs/autoscaling.md),
   first: [test -d autoscaler-certs || allocctl certs init --dir autoscaler-certs --host {{ $host }}], from: --from-file autoscaler-certs/server}
- {kind: Secret, name: {{ quote .tokenSecret }}, namespaces: {{ $here }}, holds: what FleetAutoscalers must send,
   from: '--from-literal token="$(od -An -tx1 -N16 /dev/urandom | tr -d " ")"'}
{{- end }}
{{- end }}
{{- end }}
