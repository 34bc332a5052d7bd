{{- define "allocrouter.args" -}}
{{- with .Values.server -}}
- --grpc-port={{ .ports.api }}
- --http-port={{ .ports.api }}
- --health-port={{ .ports.health }}
- --admin-port={{ .ports.admin }}
- --{{ ternary "pinned" "default" .pinNamespace }}-namespace={{ .defaultNamespace }}
- --remote-allocation-timeout={{ .attemptTimeoutSeconds }}s
- --total-remote-allocation-timeout={{ .callTimeoutSeconds }}s
- --readiness-shutdown-duration={{ .shutdownDelaySeconds }}s
- --log-level={{ .logLevel }}
{{- if .accessLog }}
- --access-log=-
{{- end }}
{{- if .routeAll }}
- --route-all
{{- end }}
{{- range .grants }}
{{- /* The flag is read as CSV, and a certificate's subject can hold commas. */}}
- {{ printf "--grant=\"%s=%s\"" .namespace (replace "\"" "\"\"" .client) | quote }}
{{- end }}
{{- range .routers }}
- {{ printf "--router=\"%s\"" (replace "\"" "\"\"" .) | quote }}
{{- end }}
{{- end }}

{{- if eq .Values.tls.mode "mutual" }}
- --tls-dir=/etc/allocrouter/tls
- --client-ca-dir=/etc/allocrouter/client-ca
{{- else if eq .Values.tls.mode "serverOnly" }}
- --tls-dir=/etc/allocrouter/tls
- --disable-mtls
{{- else }}
- --disable-tls
{{- end }}

{{- with .Values.policies }}
{{- if eq .source "kubernetes" }}
- --kubernetes
{{- range without .namespaces "*" }}
- --kubernetes-namespaces={{ . }}
{{- end }}
{{- else if ne .source "none" }}
- --policies=/etc/allocrouter/policies
{{- if .secretNames }}
- --secrets-dir=/etc/allocrouter/secrets
{{- end }}
{{- end }}
{{- end }}

{{- with .Values.local }}
{{- if eq .mode "inProcess" }}
- --local-in-process
- {{ print "--local-namespaces=" (join "," .namespaces) | quote }}
{{- else if eq .mode "kubernetes" }}
- --local-kubernetes
{{- else if eq .mode "allocator" }}
- {{ print "--local=" .address | quote }}
{{- if eq .tls "none" }}
- --local-plaintext
{{- else }}
- --local-tls-dir=/etc/allocrouter/local
{{- end }}
{{- if eq .tls "chainOnly" }}
- --local-chain-only
{{- end }}
{{- with .serverName }}
- {{ print "--local-server-name=" . | quote }}
{{- end }}
{{- end }}
{{- end }}

{{- if (.Values.autoscaler).enabled }}
- --autoscaler-port={{ .Values.autoscaler.port }}
- --autoscaler-tls-dir=/etc/allocrouter/autoscaler-tls
- --autoscaler-token-file=/etc/allocrouter/autoscaler-token/token
{{- end }}

{{- with .Values.store.keyLifetime }}
- --key-lifetime={{ . }}
{{- end }}
{{- range .Values.server.extraArgs }}
- {{ quote . }}
{{- end }}
{{- end }}

{{- define "allocrouter.env" -}}
{{- with dig "limits" "memory" "" .Values.server.resources }}
{{- $mebibytes := mul (regexFind "^[0-9]+" .) (ternary 1024 1 (hasSuffix "Gi" .)) }}
- {name: GOMEMLIMIT, value: {{ div (mul $mebibytes 4) 5 }}MiB}
- {name: GOGC, value: "400"}
{{- end }}
{{- with .Values.store.secret }}
- name: STORE
  valueFrom:
    secretKeyRef: {name: {{ quote . }}, key: {{ quote $.Values.store.key }}}
{{- end }}
{{- with .Values.server.extraEnv }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{/* Maps each folder under /etc/allocrouter to the source of its volume. */}}
{{- define "allocrouter.folders" -}}
{{- if ne .Values.tls.mode "none" }}
tls: {secret: {secretName: {{ quote .Values.tls.secret }}}}
{{- end }}
{{- if eq .Values.tls.mode "mutual" }}
client-ca: {secret: {secretName: {{ quote .Values.tls.clientCASecret }}}}
{{- end }}

{{- with .Values.policies }}
{{- if eq .source "secret" }}
policies: {secret: {secretName: {{ quote .name }}}}
{{- else if eq .source "configMap" }}
policies: {configMap: {name: {{ quote .name }}}}
{{- else if eq .source "inline" }}
policies: {configMap: {name: {{ include "allocrouter.name" $ }}-inline-policies}}
{{- end }}
{{- if ne .source "kubernetes" }}
{{- range .secretNames }}
secrets/{{ . }}: {secret: {secretName: {{ quote . }}}}
{{- end }}
{{- end }}
{{- end }}

{{- if and (eq .Values.local.mode "allocator") (ne .Values.local.tls "none") }}
local: {secret: {secretName: {{ quote .Values.local.secret }}}}
{{- end }}
{{- if (.Values.autoscaler).enabled }}
autoscaler-tls: {secret: {secretName: {{ quote .Values.autoscaler.tlsSecret }}}}
autoscaler-token: {secret: {secretName: {{ quote .Values.autoscaler.tokenSecret }}}}
{{- end }}
{{- with .Values.store.tlsSecret }}
store: {secret: {secretName: {{ quote . }}}}
{{- end }}
{{- end }}

{{/* A Secret's name can be longer than a volume's, and can hold dots. */}}
{{- define "allocrouter.volumeName" -}}
{{ ternary (print "secret-" (sha256sum . | trunc 8)) . (hasPrefix "secrets/" .) }}
{{- end }}
