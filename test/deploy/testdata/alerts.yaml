rule_files: [../../../deploy/prometheus/alerts.yaml]
tests:
  - name: a healthy replica, whose sandboxes are refused now and then
    interval: 1m
    input_series:
      - {series: 'up{job="postern"}', values: 1x20}
      - {series: postern_last_reload_successful, values: 1x20}
      - {series: 'postern_calls_total{route="api"}', values: 0+100x20}
      - {series: 'postern_refusals_total{route="api", code="request_not_allowed"}', values: 0+50x20}
      - {series: 'postern_refusals_total{route="api", code="origin_unreachable"}', values: 0+1x20}
      - {series: postern_ca_intermediate_expiry_timestamp_seconds, values: 43200x20}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 20m, exp_samples: []}
  - name: a replica with every fault
    interval: 1m
    input_series:
      - {series: 'up{job="postern"}', values: 0x20}
      - {series: postern_last_reload_successful, values: 0x20}
      - {series: 'postern_calls_total{route="api"}', values: 0+100x20}
      - {series: 'postern_refusals_total{route="api", code="store_unavailable"}', values: 0+1x20}
      - {series: 'postern_refusals_total{route="api", code="origin_unreachable"}', values: 0+20x20}
      - {series: postern_ca_intermediate_expiry_timestamp_seconds, values: 3600x20}
      - {series: postern_ca_root_expiry_timestamp_seconds, values: 86400x20}
      - {series: postern_vault_failed_revocations_total, values: 0+1x20}
      - {series: postern_vault_open_leases, values: 1x20}
      - {series: postern_log_lines_dropped_total, values: 0+1x20}
      - {series: postern_webhook_failures_total, values: 0+1x20}
    promql_expr_test:
      - {expr: 'count(ALERTS{alertstate="firing"})', eval_time: 20m, exp_samples: [{labels: "{}", value: 9}]}
