{{/* Takes a flag's name and one value of it. Such flags are read as CSV, and a certificate's subject can hold commas. */}}
{{- define "allocrouter.listFlag" -}}
{{ printf "--%s=\"%s\"" (first .) (last . | replace "\"" "\"\"") | quote }}
{{- end }}

{{- define "allocrouter.args" -}}
{{- $mayStall := and (eq .Values.local.mode "kubernetes") (not .Values.local.flowSchema) -}}
{{- with .Values.server -}}
- --grpc-port={{ .ports.api }}
- --http-port={{ .ports.api }}
- --health-port={{ .ports.health }}
- --admin-port={{ .ports.admin }}
- --{{ ternary "pinned" "default" .pinNamespace }}-namespace={{ .defaultNamespace }}
- --remote-allocation-timeout={{ max .attemptTimeoutSeconds (ternary 20 0 $mayStall) }}s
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
- {{ include "allocrouter.listFlag" (list "grant" (print .namespace "=" .client)) }}
{{- end }}
{{- range .routers }}
- {{ include "allocrouter.listFlag" (list "router" .) }}
{{- end }}
{{- range .keyScopes }}
- {{ include "allocrouter.listFlag" (list "key-scope" (print .scope "=" .client)) }}
{{- end }}
{{- end }}

{{- with .Values.oidc }}
{{- range .issuers }}
- {{ include "allocrouter.listFlag" (list "oidc-issuer" .url) }}
{{- if .tokenSecret }}
- {{ printf "--oidc-token-file=%s=/etc/allocrouter/oidc-tokens/%s/token" .url .tokenSecret | quote }}
{{- end }}
{{- end }}
{{- range .audiences }}
- {{ include "allocrouter.listFlag" (list "oidc-audience" .) }}
{{- end }}
{{- if .caSecret }}
- --oidc-ca-file=/etc/allocrouter/oidc-ca/ca.crt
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

{{- if .Values.autoscaler.enabled }}
- --autoscaler-port={{ .Values.autoscaler.port }}
- --autoscaler-tls-dir=/etc/allocrouter/autoscaler-tls
- --autoscaler-token-file=/etc/allocrouter/autoscaler-token/token
{{- end }}

{{- if include "allocrouter.runsValkey" . }}
- --store-wait=10m
{{- end }}
{{- with .Values.store.keyLifetime }}
- --key-lifetime={{ . }}
{{- end }}
{{- range .Values.server.extraArgs }}
- {{ quote . }}
{{- end }}
{{- end }}

{{- define "allocrouter.env" -}}
{{- with include "allocrouter.limitMiB" .Values.server.resources }}
- {name: GOMEMLIMIT, value: {{ div (mul . 4) 5 }}MiB}
- {name: GOGC, value: "400"}
{{- end }}
{{- if include "allocrouter.runsValkey" . }}
{{- $valkey := print (include "allocrouter.resourceName" .) "-valkey" }}
- name: VALKEY_PASSWORD
  valueFrom:
    secretKeyRef: {name: {{ $valkey }}, key: password}
- {name: STORE, value: "redis://:$(VALKEY_PASSWORD)@{{ $valkey }}.{{ .Release.Namespace }}.svc:{{ .Values.valkey.port }}"}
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
policies: {configMap: {name: {{ include "allocrouter.resourceName" $ }}-inline-policies}}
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
{{- if .Values.autoscaler.enabled }}
autoscaler-tls: {secret: {secretName: {{ quote .Values.autoscaler.tlsSecret }}}}
autoscaler-token: {secret: {secretName: {{ quote .Values.autoscaler.tokenSecret }}}}
{{- end }}
{{- with .Values.oidc.caSecret }}
oidc-ca: {secret: {secretName: {{ quote . }}}}
{{- end }}
{{- range .Values.oidc.issuers }}
{{- with .tokenSecret }}
oidc-tokens/{{ . }}: {secret: {secretName: {{ quote . }}}}
{{- end }}
{{- end }}
{{- with .Values.store.tlsSecret }}
store: {secret: {secretName: {{ quote . }}}}
{{- end }}
{{- end }}

{{/* A Secret's name can be longer than a volume's, and can hold dots. */}}
{{- define "allocrouter.volumeName" -}}
{{ ternary (print "secret-" (sha256sum . | trunc 8)) . (contains "/" .) }}
{{- end }}

{{/* Whether the server itself talks to this cluster's API server. */}}
{{- define "allocrouter.usesKubernetes" -}}
{{- $uses := or (eq .Values.policies.source "kubernetes") (has .Values.local.mode (list "inProcess" "kubernetes")) }}
{{- range .Values.oidc.issuers }}
{{- $isOwn := regexMatch "^https://kubernetes\\.default\\.svc(\\.cluster\\.local)?([:/]|$)" .url }}
{{- $uses = or $uses (and $isOwn (not .tokenSecret)) }}
{{- end }}
{{- $uses }}
{{- end }}
