{{- /*
This makes no resource. It refuses the combinations that a schema cannot express, or cannot explain in its error.
*/}}
{{- $server := .Values.server }}
{{- $policies := .Values.policies }}
{{- $local := .Values.local }}

{{- if not (or .Values.image.tag .Values.image.digest) }}
{{- fail "give image.tag or image.digest" }}
{{- end }}
{{- if not (or $server.enabled .Values.reaper.enabled) }}
{{- fail "server.enabled and reaper.enabled are both off, so there is nothing to run" }}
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

{{- if and $server.grants (ne .Values.tls.mode "mutual") }}
{{- fail "server.grants needs client certificates, which only tls.mode=mutual asks for" }}
{{- end }}
{{- if and $server.routers (ne .Values.tls.mode "mutual") }}
{{- fail "server.routers needs client certificates, which only tls.mode=mutual asks for" }}
{{- end }}
{{- if and .Values.tls.certManager.enabled (eq .Values.tls.mode "none") }}
{{- fail "tls.certManager has no use while tls.mode is none" }}
{{- end }}
{{- if and .Values.store.tlsSecret (not .Values.store.secret) }}
{{- fail "store.tlsSecret needs store.secret, which holds the store's URL" }}
{{- end }}

{{- if gt (int $server.attemptTimeoutSeconds) (int $server.callTimeoutSeconds) }}
{{- fail "server.attemptTimeoutSeconds is above server.callTimeoutSeconds, so no call could fail over after a timeout" }}
{{- end }}
{{- if lt (values $server.ports | uniq | len) 3 }}
{{- fail "server.ports must all differ" }}
{{- end }}

{{- if (.Values.autoscaler).enabled }}
{{- if has (toString .Values.autoscaler.port) (append (values $server.ports) .Values.service.port | toStrings) }}
{{- fail "autoscaler.port must differ from server.ports and service.port" }}
{{- end }}
{{- if and (gt (int $server.replicas) 1) (not .Values.store.secret) }}
{{- fail "autoscaler.enabled needs a store, or each replica would answer from only its own calls" }}
{{- end }}
{{- end }}

{{- with .Values.service }}
{{- if and (eq .loadBalancer "none") (or .internal .sourceRanges) }}
{{- fail "service.internal and service.sourceRanges need service.loadBalancer" }}
{{- end }}
{{- $isPublic := and (ne .loadBalancer "none") (not .internal) (not .sourceRanges) }}
{{- if and $isPublic (ne $.Values.tls.mode "mutual") }}
{{- fail "anyone on the internet could allocate: set tls.mode=mutual, service.internal or service.sourceRanges" }}
{{- end }}
{{- end }}

{{- if and .Values.networkPolicy.enabled .Values.podMonitor.enabled (not .Values.networkPolicy.monitoring) }}
{{- fail "the NetworkPolicy would shut Prometheus out: name it in networkPolicy.monitoring" }}
{{- end }}
{{- if and .Values.alerts.enabled (not .Values.podMonitor.enabled) }}
{{- fail "alerts.enabled needs podMonitor.enabled, whose job the alerts look at" }}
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
