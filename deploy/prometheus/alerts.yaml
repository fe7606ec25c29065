# PosternDown expects the scrape job to be named postern.
groups:
  - name: postern
    rules:
      - alert: PosternDown
        expr: up{job="postern"} == 0 or absent(up{job="postern"})
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "Postern does not answer, so its sandboxes have no network."}
      - alert: PosternReloadFailed
        expr: postern_last_reload_successful == 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The config on disk was refused. The last good policy serves, and a restart may fail."}
      - alert: PosternDependencyUnavailable
        expr: sum by (instance, code) (rate(postern_refusals_total{code=~"credential_unavailable|store_unavailable"}[2m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "Calls are refused as {{ $labels.code }}."}
      - alert: PosternOriginFailing
        expr: |
          sum by (route) (rate(postern_refusals_total{code=~"dns_failed|origin_unreachable|origin_untrusted|origin_broke_off"}[5m]))
            / sum by (route) (rate(postern_calls_total[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Over a tenth of the calls on {{ $labels.route }} fail on the way to the origin."}
      - alert: PosternIntermediateExpiring
        expr: postern_ca_intermediate_expiry_timestamp_seconds - time() < 6 * 3600
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "The intermediate was not renewed. Handshakes fail within six hours."}
      - alert: PosternRootExpiring
        expr: postern_ca_root_expiry_timestamp_seconds - time() < 60 * 86400
        labels: {severity: warning}
        annotations: {summary: "The root ends within 60 days. Rotate it and rebuild the images."}
      - alert: PosternLeasesNotRevoked
        expr: increase(postern_vault_failed_revocations_total[10m]) > 0 and postern_vault_open_leases > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Leased credentials outlive their calls."}
      - alert: PosternLogLinesDropped
        expr: increase(postern_log_lines_dropped_total[10m]) > 0
        labels: {severity: warning}
        annotations: {summary: "Calls are missing from the log, because its reader is stuck."}
      - alert: PosternWebhookFailing
        expr: increase(postern_webhook_failures_total[10m]) > 0
        labels: {severity: warning}
        annotations: {summary: "Approvers were not told of a waiting call."}
