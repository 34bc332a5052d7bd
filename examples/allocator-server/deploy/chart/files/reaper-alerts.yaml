# The chart adds this to its PrometheusRule. Without the operator, load it as a rule file and name the scrape job allocrouter-reaper.
groups:
  - name: allocrouter-reaper
    rules:
      - alert: AllocrouterServersNotFreed
        expr: max by (job, namespace) (allocrouter_reaper_overdue_servers{job="allocrouter-reaper"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The reaper has not deleted {{ $value }} game servers that were released or given to nobody.
          runbook_url: https://github.com/allocrouter/allocrouter/blob/main/docs/runbooks.md#allocrouterserversnotfreed

      - alert: AllocrouterReaperDown
        expr: |
          absent(allocrouter_reaper_cluster_up{job="allocrouter-reaper"})
          or min by (job, namespace) (allocrouter_reaper_cluster_up{job="allocrouter-reaper"}) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The reaper is not running or cannot list game servers, so those that are released stay allocated.
          runbook_url: https://github.com/allocrouter/allocrouter/blob/main/docs/runbooks.md#allocrouterreaperdown
