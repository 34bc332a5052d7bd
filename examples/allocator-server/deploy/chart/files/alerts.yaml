# The chart makes a PrometheusRule of this. Without the operator, load it as a rule file and name the scrape job allocrouter.
# "namespace" is the pods' own, by which Alertmanager often routes. "allocrouter_namespace" is that of the requests.
groups:
  - name: allocrouter
    rules:
      - alert: AllocrouterDown
        expr: absent(up{job="allocrouter"}) or max by (job, namespace) (up{job="allocrouter"}) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No replica of the allocator server can be scraped.
          runbook_url: https://github.com/allocrouter/allocrouter/blob/main/docs/runbooks.md#allocrouterdown

      # It has no "for": the players of a short burst have failed to get a match all the same.
      - alert: AllocrouterCallsFailing
        expr: |
          sum by (job, namespace, allocrouter_result) (
            increase(allocrouter_calls_total{job="allocrouter", allocrouter_result=~"unavailable|outcome_unknown|no_policy|overloaded"}[5m])
          ) >= 3
          > on (job, namespace) group_left ()
          0.01 * sum by (job, namespace) (increase(allocrouter_calls_total{job="allocrouter"}[5m]))
        labels: {severity: critical}
        annotations:
          summary: About {{ printf "%.0f" $value }} calls ended as {{ $labels.allocrouter_result }} in five minutes.
          runbook_url: https://github.com/allocrouter/allocrouter/blob/main/docs/runbooks.md#allocroutercallsfailing

      - alert: AllocrouterCallsRefused
        expr: sum by (job, namespace, allocrouter_reason) (increase(allocrouter_server_refusals_total{job="allocrouter"}[5m])) >= 10
        labels: {severity: warning}
        annotations:
          summary: About {{ printf "%.0f" $value }} requests were refused as {{ $labels.allocrouter_reason }} in five minutes.
          runbook_url: https://github.com/allocrouter/allocrouter/blob/main/docs/runbooks.md#allocroutercallsrefused

      # A fleet's series begins with its first call, so increase() misses whatever came before the next scrape.
      # A series that is younger than the window is therefore counted whole, unless it only seems so after a gap in the scrapes.
      - alert: AllocrouterFleetOutOfServers
        expr: |
          sum by (job, namespace, allocrouter_namespace, allocrouter_fleet) (
            (
              allocrouter_fleet_calls_total{job="allocrouter", allocrouter_result="no_capacity"}
              unless allocrouter_fleet_calls_total{job="allocrouter"} offset 5m
              unless (
                last_over_time(allocrouter_fleet_calls_total{job="allocrouter"}[1h] offset 5m)
                unless on (instance) up{job="allocrouter"} offset 5m == 1
              )
            )
            or increase(allocrouter_fleet_calls_total{job="allocrouter", allocrouter_result="no_capacity"}[5m])
          ) >= 3
        labels: {severity: warning}
        annotations:
          summary: Calls for the fleet "{{ $labels.allocrouter_fleet }}" in {{ $labels.allocrouter_namespace }} find no server.
          runbook_url: https://github.com/allocrouter/allocrouter/blob/main/docs/runbooks.md#allocrouterfleetoutofservers

      # It goes by the trend, since no number of Ready servers is too few for every fleet. Each replica reports every cluster.
      - alert: AllocrouterFleetRunningOut
        expr: |
          sum by (job, namespace, allocrouter_namespace, allocrouter_fleet) (
            max by (job, namespace, allocrouter_namespace, allocrouter_fleet, allocrouter_cluster) (
              predict_linear(allocrouter_fleet_servers{job="allocrouter", allocrouter_state="ready"}[10m], 600)
              and allocrouter_fleet_servers{job="allocrouter"}
            )
          ) < 0
          and on (job, namespace, allocrouter_namespace, allocrouter_fleet)
          deriv(allocrouter_fleet_servers{job="allocrouter", allocrouter_state="allocated"}[10m]) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: At this rate, the fleet "{{ $labels.allocrouter_fleet }}" in {{ $labels.allocrouter_namespace }} has no Ready server in ten minutes.
          runbook_url: https://github.com/allocrouter/allocrouter/blob/main/docs/runbooks.md#allocrouterfleetrunningout

      - alert: AllocrouterQueueGrowing
        expr: |
          sum by (job, namespace, allocrouter_namespace, allocrouter_fleet) (allocrouter_queue_depth{job="allocrouter"}) >= 10
          and
          sum by (job, namespace, allocrouter_namespace, allocrouter_fleet) (deriv(allocrouter_queue_depth{job="allocrouter"}[2m])) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: The queue for the fleet "{{ $labels.allocrouter_fleet }}" in {{ $labels.allocrouter_namespace }} has grown to {{ $value }}.
          runbook_url: https://github.com/allocrouter/allocrouter/blob/main/docs/runbooks.md#allocrouterqueuegrowing

      - alert: AllocrouterClusterDown
        expr: |
          count by (job, namespace, allocrouter_namespace, allocrouter_cluster) (
            allocrouter_cluster_up{job="allocrouter"} == 0
            unless allocrouter_cluster_drained{job="allocrouter"} == 1
          )
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The cluster {{ $labels.allocrouter_cluster }} is down for {{ $value }} of the replicas.
          runbook_url: https://github.com/allocrouter/allocrouter/blob/main/docs/runbooks.md#allocrouterclusterdown

      - alert: AllocrouterStoreDown
        expr: count by (job, namespace) (allocrouter_store_up{job="allocrouter"} == 0)
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: The store is down for {{ $value }} of the replicas. Calls go on, but do not restart the replicas.
          runbook_url: https://github.com/allocrouter/allocrouter/blob/main/docs/runbooks.md#allocrouterstoredown

      - alert: AllocrouterOrphansUnmarked
        expr: |
          sum by (job, namespace, allocrouter_cluster) (
            increase(allocrouter_orphans_total{job="allocrouter", allocrouter_state="unmarked"}[1h])
          ) > 0
        labels: {severity: info}
        annotations:
          summary: The cluster {{ $labels.allocrouter_cluster }} may have servers that nobody was given, and that the reaper will not delete.
          runbook_url: https://github.com/allocrouter/allocrouter/blob/main/docs/runbooks.md#allocrouterorphansunmarked

      - alert: AllocrouterConfigProblem
        expr: |
          count by (job, namespace) (
            allocrouter_config_problems{job="allocrouter"} > 0
            or allocrouter_config_stale{job="allocrouter"} > 0
            or allocrouter_server_config_problems{job="allocrouter"} > 0
          )
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A policy, Secret or certificate is faulty or cannot be refreshed, on {{ $value }} of the replicas.
          runbook_url: https://github.com/allocrouter/allocrouter/blob/main/docs/runbooks.md#allocrouterconfigproblem

      # The kubelet takes a minute or two to update a mounted file.
      - alert: AllocrouterConfigDiffers
        expr: count by (job, namespace) (count by (job, namespace, allocrouter_hash) (allocrouter_config_info{job="allocrouter"})) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The replicas route by {{ $value }} different sets of policies.
          runbook_url: https://github.com/allocrouter/allocrouter/blob/main/docs/runbooks.md#allocrouterconfigdiffers

      - alert: AllocrouterCertificateExpiring
        expr: |
          min by (job, namespace, allocrouter_cluster, allocrouter_role, allocrouter_file) (
            allocrouter_certificate_expiry_seconds{job="allocrouter"}
            or label_replace(allocrouter_server_certificate_expiry_seconds{job="allocrouter"}, "allocrouter_role", "own", "", "")
            or label_replace(allocrouter_server_client_ca_expiry_seconds{job="allocrouter"}, "allocrouter_role", "client-ca", "", "")
          ) - time() < 14 * 86400
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            The {{ $labels.allocrouter_role }} certificate{{ with $labels.allocrouter_cluster }} for the cluster {{ . }}{{ end }}
            {{- with $labels.allocrouter_file }} in {{ . }}{{ end }} runs out in {{ humanizeDuration $value }}.
          runbook_url: https://github.com/allocrouter/allocrouter/blob/main/docs/runbooks.md#allocroutercertificateexpiring
