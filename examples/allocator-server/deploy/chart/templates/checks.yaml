{{- /*
This makes no resource. It refuses the combinations that a schema cannot express, or cannot explain in its error.
*/}}
{{- $server := .Values.server }}
{{- $policies := .Values.policies }}
{{- $local := .Values.local }}

{{- if not (or .Values.image.tag .Values.image.digest) }}
{{- fail "give image.tag or image.digest" }}
{{- end }}
{{- if not (or $server.enabled (include "allocrouter.runsReaper" .)) }}
{{- fail "server.enabled is off and reaper.enabled is not true, so there is nothing to run" }}
{{- end }}
{{- if and .Values.alerts.enabled (not .Values.podMonitor.enabled) }}
{{- fail "alerts.enabled needs podMonitor.enabled, whose job the alerts look at" }}
{{- end }}

{{- if $server.enabled }}

{{- if and (eq $policies.source "none") (eq $local.mode "none") }}
{{- fail "policies.source and local.mode are both none, so there is no cluster to allocate in" }}
{{- end }}
{{- if and (eq $policies.source "none") $server.routeAll }}
{{- fail "server.routeAll needs policies to route by, and policies.source is none" }}
{{- end }}
{{- if and (eq $policies.source "none") $policies.secretNames }}
{{- fail "policies.secretNames has no use while policies.source is none" }}
{{- end }}
{{- if and (ne $policies.source "inline") $policies.inline }}
{{- fail "policies.inline needs policies.source=inline" }}
{{- end }}
{{- range $policies.inline }}
{{- $secret := .spec.connectionInfo.secretName }}
{{- if and $secret (not (has $secret $policies.secretNames)) }}
{{- fail (printf "the policy %q uses the Secret %q: add it to policies.secretNames" .metadata.name $secret) }}
{{- end }}
{{- end }}

{{- if and $local.serverName (ne $local.tls "verifyName") }}
{{- fail "local.serverName needs local.tls=verifyName" }}
{{- end }}
{{- /* The server turns ready once it may allocate in a namespace that it knows of, such as its default one. */}}
{{- $allocatesByDefault := or (has "*" $local.namespaces) (has $server.defaultNamespace $local.namespaces) }}
{{- if and (has $local.mode (list "inProcess" "kubernetes")) (eq $policies.source "none") (not $allocatesByDefault) }}
{{- fail "local.namespaces must include server.defaultNamespace, where requests that name no namespace go" }}
{{- end }}

{{- $issuers := list }}
{{- range .Values.oidc.issuers }}
{{- $issuers = append $issuers .url }}
{{- end }}
{{- if and $issuers (not .Values.oidc.audiences) }}
{{- fail "oidc.issuers needs oidc.audiences, or a token that was meant for any other service would do" }}
{{- end }}
{{- if and (not $issuers) (or .Values.oidc.audiences .Values.oidc.caSecret) }}
{{- fail "oidc.audiences and oidc.caSecret need oidc.issuers" }}
{{- end }}
{{- range $field := list "grants" "routers" "keyScopes" }}
{{- range $entry := get $server $field | default list }}
{{- $client := $entry }}
{{- if kindIs "map" $entry }}
{{- $client = $entry.client }}
{{- end }}
{{- $hasToken := hasPrefix "https://" $client }}
{{- if and $hasToken (not (has (splitList "#" $client | first) $issuers)) }}
{{- fail (printf "server.%s: the issuer of %q is not in oidc.issuers" $field $client) }}
{{- else if and (not $hasToken) (ne $.Values.tls.mode "mutual") }}
{{- fail (printf "server.%s needs client certificates for %q, which only tls.mode=mutual asks for" $field $client) }}
{{- end }}
{{- end }}
{{- end }}
{{- if and .Values.tls.certManager.enabled (eq .Values.tls.mode "none") }}
{{- fail "tls.certManager has no use while tls.mode is none" }}
{{- end }}
{{- with .Values.tls.certManager }}
{{- if and .enabled (not (or .serviceNames .dnsNames .ipAddresses)) }}
{{- fail "without tls.certManager.serviceNames the certificate has no name: give dnsNames or ipAddresses" }}
{{- end }}
{{- end }}

{{- $hasOwnStore := include "allocrouter.hasOwnStore" . }}
{{- if and .Values.store.tlsSecret (not $hasOwnStore) }}
{{- fail "store.tlsSecret needs store.secret, which holds the store's URL" }}
{{- end }}
{{- if and (include "allocrouter.runsValkey" .) (not (include "allocrouter.limitMiB" .Values.valkey.resources)) }}
{{- fail "valkey.resources needs a memory limit, from which the store's size is taken" }}
{{- end }}
{{- $replicasShareNothing := and (gt (int $server.replicas) 1) (not $hasOwnStore) (not .Values.valkey.enabled) }}
{{- /* In place of Agones' allocator, the callers can be routers, which keep their keys in a store of their own. */}}
{{- $onlyAllocates := and (eq $local.mode "inProcess") (eq $policies.source "none") }}
{{- if and $replicasShareNothing (not $onlyAllocates) }}
{{- fail "several replicas need a store, or one key can get two game servers: set valkey.enabled, store.secret or server.replicas=1" }}
{{- end }}

{{- if gt (int $server.attemptTimeoutSeconds) (int $server.callTimeoutSeconds) }}
{{- fail "server.attemptTimeoutSeconds is above server.callTimeoutSeconds, so no call could fail over after a timeout" }}
{{- end }}
{{- if lt (values $server.ports | uniq | len) 3 }}
{{- fail "server.ports must all differ" }}
{{- end }}

{{- if .Values.autoscaler.enabled }}
{{- if has (toString .Values.autoscaler.port) (append (values $server.ports) .Values.service.port | toStrings) }}
{{- fail "autoscaler.port must differ from server.ports and service.port" }}
{{- end }}
{{- if $replicasShareNothing }}
{{- fail "autoscaler.enabled needs a store, or each replica would answer from only its own calls" }}
{{- end }}
{{- end }}

{{- with .Values.service }}
{{- if and (eq .loadBalancer "none") (or .internal .sourceRanges) }}
{{- fail "service.internal and service.sourceRanges need service.loadBalancer" }}
{{- end }}
{{- end }}
{{- if include "allocrouter.isPublic" . }}
{{- $isPlain := or (eq .Values.tls.mode "none") (include "allocrouter.extraFlag" (list . "disable-tls")) }}
{{- $takesAnyClient := or $isPlain (eq .Values.tls.mode "serverOnly") (include "allocrouter.extraFlag" (list . "disable-mtls")) }}
{{- if and $takesAnyClient (not $issuers) }}
{{- fail "anyone on the internet could allocate: set tls.mode=mutual, oidc.issuers, service.internal, or service.sourceRanges no wider than a public /16 (IPv6: /32)" }}
{{- else if $isPlain }}
{{- fail "tokens would cross the internet in plain text: set tls.mode=serverOnly or service.internal" }}
{{- end }}
{{- end }}

{{- if and .Values.networkPolicy.enabled .Values.podMonitor.enabled (not .Values.networkPolicy.monitoring) }}
{{- fail "the NetworkPolicy would shut Prometheus out: name it in networkPolicy.monitoring" }}
{{- end }}

{{- /* A chart cannot label its own namespace. With no cluster to ask, as in "helm template", every lookup is empty. */}}
{{- if and (eq .Values.service.loadBalancer "aws") .Values.service.checkReadinessGate }}
{{- $label := "elbv2.k8s.aws/pod-readiness-gate-inject" }}
{{- $isLabelled := lookup "v1" "Namespace" "" .Release.Namespace | dig "metadata" "labels" $label "" | eq "enabled" }}
{{- if and (not $isLabelled) (lookup "v1" "Namespace" "" "default") }}
{{- fail (printf "without the pod readiness gate a rollout can drop every target: create the namespace, and run: kubectl label namespace %s %s=enabled" .Release.Namespace $label) }}
{{- end }}
{{- end }}

{{- end }}
