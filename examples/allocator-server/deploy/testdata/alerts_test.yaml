# For "promtool test rules". A series has one value a minute: "0x9" is ten zeros, and "0+5x9" rises by five.
# Each check counts the alerts that fire at one time.
rule_files: [../chart/files/alerts.yaml]
tests:
  - name: one replica may go, but not both
    interval: 1m
    input_series:
      - {series: 'up{job="allocrouter", instance="a"}', values: 1x4 0x4 stale}
      - {series: 'up{job="allocrouter", instance="b"}', values: 1x7 0x1 stale}
    promql_expr_test:
      - {eval_time: 7m, expr: 'count(ALERTS{alertstate="firing", alertname="AllocrouterDown"})', exp_samples: []}
      - {eval_time: 8m, expr: 'count(ALERTS{alertstate="firing", alertname="AllocrouterDown"})', exp_samples: []}
      - {eval_time: 9m, expr: 'count(ALERTS{alertstate="firing", alertname="AllocrouterDown"})', exp_samples: [{value: 1}]}
      - {eval_time: 15m, expr: 'count(ALERTS{alertstate="firing", alertname="AllocrouterDown"})', exp_samples: [{value: 1}]}

  - name: a burst of failures fires at once, and ends five minutes later
    interval: 1m
    input_series:
      - {series: 'allocrouter_calls_total{job="allocrouter", allocrouter_result="allocated"}', values: 0+10x20}
      - {series: 'allocrouter_calls_total{job="allocrouter", allocrouter_result="unavailable"}', values: 0x9 5x10}
    promql_expr_test:
      - {eval_time: 9m, expr: 'count(ALERTS{alertstate="firing", alertname="AllocrouterCallsFailing"})', exp_samples: []}
      - {eval_time: 10m, expr: 'count(ALERTS{alertstate="firing", alertname="AllocrouterCallsFailing"})', exp_samples: [{value: 1}]}
      - {eval_time: 16m, expr: 'count(ALERTS{alertstate="firing", alertname="AllocrouterCallsFailing"})', exp_samples: []}

  - name: failures below one in a hundred, and full fleets, wake nobody
    interval: 1m
    input_series:
      - {series: 'allocrouter_calls_total{job="allocrouter", allocrouter_result="allocated"}', values: 0+1000x20}
      - {series: 'allocrouter_calls_total{job="allocrouter", allocrouter_result="unavailable"}', values: 0+5x20}
      - {series: 'allocrouter_calls_total{job="allocrouter", allocrouter_result="no_capacity"}', values: 0+100x20}
    promql_expr_test:
      - {eval_time: 15m, expr: 'count(ALERTS{alertstate="firing", alertname="AllocrouterCallsFailing"})', exp_samples: []}

  - name: a single failure wakes nobody
    interval: 1m
    input_series:
      - {series: 'allocrouter_calls_total{job="allocrouter", allocrouter_result="unavailable"}', values: 0x9 1x10}
    promql_expr_test:
      - {eval_time: 10m, expr: 'count(ALERTS{alertstate="firing", alertname="AllocrouterCallsFailing"})', exp_samples: []}

  - name: a fleet that was first seen with misses fires once, and again when it misses again
    interval: 1m
    input_series:
      - {series: 'allocrouter_fleet_calls_total{job="allocrouter", allocrouter_fleet="arnea", allocrouter_result="no_capacity"}', values: _x5 4x14 9x9}
    promql_expr_test:
      - {eval_time: 5m, expr: 'count(ALERTS{alertstate="firing", alertname="AllocrouterFleetOutOfServers"})', exp_samples: [{value: 1}]}
      - {eval_time: 11m, expr: 'count(ALERTS{alertstate="firing", alertname="AllocrouterFleetOutOfServers"})', exp_samples: []}
      - {eval_time: 20m, expr: 'count(ALERTS{alertstate="firing", alertname="AllocrouterFleetOutOfServers"})', exp_samples: [{value: 1}]}

  - name: a fleet whose series was dropped as idle fires when it comes back with misses
    interval: 1m
    input_series:
      - {series: 'up{job="allocrouter"}', values: 1x40}
      - {series: 'allocrouter_fleet_calls_total{job="allocrouter", allocrouter_fleet="arnea", allocrouter_result="no_capacity"}', values: 4x14 stale _x14 4x9}
    promql_expr_test:
      - {eval_time: 25m, expr: 'count(ALERTS{alertstate="firing", alertname="AllocrouterFleetOutOfServers"})', exp_samples: []}
      - {eval_time: 31m, expr: 'count(ALERTS{alertstate="firing", alertname="AllocrouterFleetOutOfServers"})', exp_samples: [{value: 1}]}

  - name: old misses do not fire after a gap in the scrapes
    interval: 1m
    input_series:
      - {series: 'allocrouter_fleet_calls_total{job="allocrouter", allocrouter_fleet="arena", allocrouter_result="no_capacity"}', values: 50x9 _x15 50x9}
    promql_expr_test:
      - {eval_time: 26m, expr: 'count(ALERTS{alertstate="firing", alertname="AllocrouterFleetOutOfServers"})', exp_samples: []}

  - name: only a queue that is long and grows fires
    interval: 1m
    input_series:
      - {series: 'allocrouter_queue_depth{job="allocrouter", allocrouter_fleet="growing"}', values: 0+5x10}
      - {series: 'allocrouter_queue_depth{job="allocrouter", allocrouter_fleet="short"}', values: 0+1x9}
      - {series: 'allocrouter_queue_depth{job="allocrouter", allocrouter_fleet="steady"}', values: 50x10}
      - {series: 'allocrouter_queue_depth{job="allocrouter", allocrouter_fleet="shrinking"}', values: 100-5x10}
    promql_expr_test:
      - {eval_time: 2m, expr: 'count(ALERTS{alertstate="firing", alertname="AllocrouterQueueGrowing"})', exp_samples: []}
      - {eval_time: 8m, expr: 'count(ALERTS{alertstate="firing", alertname="AllocrouterQueueGrowing"})', exp_samples: [{value: 1}]}

  - name: a dead cluster fires after two minutes, and a drained one or a blip never
    interval: 1m
    input_series:
      - {series: 'allocrouter_cluster_up{job="allocrouter", allocrouter_cluster="dead"}', values: 1x2 0x9}
      - {series: 'allocrouter_cluster_drained{job="allocrouter", allocrouter_cluster="dead"}', values: 0x12}
      - {series: 'allocrouter_cluster_up{job="allocrouter", allocrouter_cluster="drained"}', values: 0x12}
      - {series: 'allocrouter_cluster_drained{job="allocrouter", allocrouter_cluster="drained"}', values: 1x12}
      - {series: 'allocrouter_cluster_up{job="allocrouter", allocrouter_cluster="blip"}', values: 1x3 0 1x7}
    promql_expr_test:
      - {eval_time: 4m, expr: 'count(ALERTS{alertstate="firing", alertname="AllocrouterClusterDown"})', exp_samples: []}
      - {eval_time: 5m, expr: 'count(ALERTS{alertstate="firing", alertname="AllocrouterClusterDown"})', exp_samples: [{value: 1}]}

  - name: the store may fail over, but not stay away
    interval: 1m
    input_series:
      - {series: 'allocrouter_store_up{job="allocrouter"}', values: 1 0 1 0x5}
    promql_expr_test:
      - {eval_time: 1m, expr: 'count(ALERTS{alertstate="firing", alertname="AllocrouterStoreDown"})', exp_samples: []}
      - {eval_time: 4m, expr: 'count(ALERTS{alertstate="firing", alertname="AllocrouterStoreDown"})', exp_samples: [{value: 1}]}

  - name: a configuration may be wrong for a moment
    interval: 1m
    input_series:
      - {series: 'allocrouter_config_stale{job="allocrouter", instance="a"}', values: 0 1x20}
      - {series: 'allocrouter_server_config_problems{job="allocrouter", instance="b"}', values: 0x20}
      - {series: 'allocrouter_config_info{job="allocrouter", instance="a", allocrouter_hash="old"}', values: 1x20}
      - {series: 'allocrouter_config_info{job="allocrouter", instance="b", allocrouter_hash="new"}', values: 1x20}
    promql_expr_test:
      - {eval_time: 5m, expr: 'count(ALERTS{alertstate="firing", alertname="AllocrouterConfigProblem"})', exp_samples: []}
      - {eval_time: 6m, expr: 'count(ALERTS{alertstate="firing", alertname="AllocrouterConfigProblem"})', exp_samples: [{value: 1}]}
      - {eval_time: 9m, expr: 'count(ALERTS{alertstate="firing", alertname="AllocrouterConfigDiffers"})', exp_samples: []}
      - {eval_time: 10m, expr: 'count(ALERTS{alertstate="firing", alertname="AllocrouterConfigDiffers"})', exp_samples: [{value: 1}]}

  - name: the server's own files count as configuration
    interval: 1m
    input_series:
      - {series: 'allocrouter_server_config_problems{job="allocrouter"}', values: 1x9}
    promql_expr_test:
      - {eval_time: 5m, expr: 'count(ALERTS{alertstate="firing", alertname="AllocrouterConfigProblem"})', exp_samples: [{value: 1}]}

  - name: each kind of certificate fires within 14 days, which are 1,209,600 s
    interval: 1m
    input_series:
      - {series: 'allocrouter_certificate_expiry_seconds{job="allocrouter", allocrouter_cluster="eu", allocrouter_role="client"}', values: 1200000x20}
      - {series: 'allocrouter_certificate_expiry_seconds{job="allocrouter", allocrouter_cluster="eu", allocrouter_role="server"}', values: 1300000x20}
      - {series: 'allocrouter_server_certificate_expiry_seconds{job="allocrouter"}', values: 1200000x20}
      - {series: 'allocrouter_server_client_ca_expiry_seconds{job="allocrouter"}', values: 1200000x20}
    promql_expr_test:
      - {eval_time: 10m, expr: 'count(ALERTS{alertstate="firing", alertname="AllocrouterCertificateExpiring"})', exp_samples: [{value: 3}]}

  - name: a fleet is reported before it runs out, unless it is refilled, scaled down or has room elsewhere
    interval: 1m
    input_series:
      - series: 'allocrouter_fleet_servers{job="allocrouter", allocrouter_fleet="filling", allocrouter_cluster="eu", allocrouter_state="ready"}'
        values: 100-5x20
      - series: 'allocrouter_fleet_servers{job="allocrouter", allocrouter_fleet="filling", allocrouter_cluster="eu", allocrouter_state="allocated"}'
        values: 0+5x20
      - series: 'allocrouter_fleet_servers{job="allocrouter", allocrouter_fleet="scaled-down", allocrouter_cluster="eu", allocrouter_state="ready"}'
        values: 100-5x20
      - series: 'allocrouter_fleet_servers{job="allocrouter", allocrouter_fleet="scaled-down", allocrouter_cluster="eu", allocrouter_state="allocated"}'
        values: 0x20
      - series: 'allocrouter_fleet_servers{job="allocrouter", allocrouter_fleet="autoscaled", allocrouter_cluster="eu", allocrouter_state="ready"}'
        values: 3x20
      - series: 'allocrouter_fleet_servers{job="allocrouter", allocrouter_fleet="autoscaled", allocrouter_cluster="eu", allocrouter_state="allocated"}'
        values: 0+50x20
      - series: 'allocrouter_fleet_servers{job="allocrouter", allocrouter_fleet="spilling", allocrouter_cluster="eu", allocrouter_state="ready"}'
        values: 100-5x20
      - series: 'allocrouter_fleet_servers{job="allocrouter", allocrouter_fleet="spilling", allocrouter_cluster="eu", allocrouter_state="allocated"}'
        values: 0+5x20
      - series: 'allocrouter_fleet_servers{job="allocrouter", allocrouter_fleet="spilling", allocrouter_cluster="us", allocrouter_state="ready"}'
        values: 500x20
      - series: 'allocrouter_fleet_servers{job="allocrouter", allocrouter_fleet="spilling", allocrouter_cluster="us", allocrouter_state="allocated"}'
        values: 0x20
    promql_expr_test:
      - {eval_time: 9m, expr: 'count(ALERTS{alertname="AllocrouterFleetRunningOut"})', exp_samples: []}
      - eval_time: 14m
        expr: 'count by (allocrouter_fleet) (ALERTS{alertstate="firing", alertname="AllocrouterFleetRunningOut"})'
        exp_samples: [{labels: '{allocrouter_fleet="filling"}', value: 1}]
