# Unit tests of alerts.yaml, for promtool. Time starts at 0, so a timestamp is
# also the seconds left.
rule_files: [alerts.yaml]
evaluation_interval: 1m

tests:
  - name: healthy providers raise nothing, with or without certificates
    interval: 1m
    input_series:
      - {series: 'livecert_certificates{provider="pair"}', values: 1x60}
      - {series: 'livecert_ca_only{provider="pair"}', values: 0x60}
      - {series: 'livecert_load_healthy{provider="pair"}', values: 1x60}
      - {series: 'livecert_watch_healthy{provider="pair"}', values: 1x60}
      - {series: 'livecert_warnings{provider="pair"}', values: 0x60}
      - {series: 'livecert_chain_expiration_timestamp_seconds{provider="pair"}', values: 900000x60}
      - {series: 'livecert_uncovered_name_handshakes_total{provider="pair"}', values: 0x5 1x54}
      - {series: 'livecert_target_accepts{provider="pair",optional="false"}', values: 1x60}
      - {series: 'livecert_target_accepts{provider="pair",optional="true"}', values: 0x60}
      - {series: 'livecert_rotator_rotation_overdue{provider="pair"}', values: 0x60}
      - {series: 'livecert_rotator_ca_expiration_timestamp_seconds{provider="pair"}', values: 9000000x60}
      - {series: 'livecert_rotator_target_state{provider="pair",optional="false",state="injected"}', values: 1x60}
      - {series: 'livecert_certificates{provider="cas"}', values: 0x60}
      - {series: 'livecert_ca_only{provider="cas"}', values: 1x60}
      - {series: 'livecert_load_healthy{provider="cas"}', values: 1x60}
      - {series: 'livecert_ca_expiration_timestamp_seconds{provider="cas"}', values: 900000x60}
    promql_expr_test:
      - {expr: 'max_over_time(ALERTS{alertstate="firing"}[1h])', eval_time: 1h, exp_samples: []}

  - name: a source that does not load, or a renewal that is held back
    interval: 1m
    input_series:
      - {series: 'livecert_certificates{provider="empty"}', values: 0x20}
      - {series: 'livecert_ca_only{provider="empty"}', values: 0x20}
      - {series: 'livecert_load_healthy{provider="empty"}', values: 0x20}
      - {series: 'livecert_certificates{provider="held"}', values: 1x20}
      - {series: 'livecert_ca_only{provider="held"}', values: 0x20}
      - {series: 'livecert_load_healthy{provider="held"}', values: 0x20}
      - {series: 'livecert_certificates{provider="cas"}', values: 0x20}
      - {series: 'livecert_ca_only{provider="cas"}', values: 1x20}
      - {series: 'livecert_load_healthy{provider="cas"}', values: 0x20}
    promql_expr_test:
      - expr: &firing count by (alertname, provider) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="LivecertNothingToServe",provider="empty"}', value: 1}
          - {labels: '{alertname="LivecertLoadFailing",provider="held"}', value: 1}
          - {labels: '{alertname="LivecertLoadFailing",provider="cas"}', value: 1}

  - name: expiry goes by the whole chain
    interval: 1m
    input_series:
      - {series: 'livecert_certificate_expiration_timestamp_seconds{provider="intermediate"}', values: 2592000x20}
      - {series: 'livecert_chain_expiration_timestamp_seconds{provider="intermediate"}', values: 0x20}
      - {series: 'livecert_chain_expiration_timestamp_seconds{provider="days"}', values: 300000x20}
      - {series: 'livecert_ca_expiration_timestamp_seconds{provider="days"}', values: 300000x20}
      - {series: 'livecert_ca_only{provider="days"}', values: 0x20}
      - {series: 'livecert_ca_expiration_timestamp_seconds{provider="cas"}', values: 300000x20}
      - {series: 'livecert_ca_only{provider="cas"}', values: 1x20}
      - {series: 'livecert_rotator_ca_expiration_timestamp_seconds{provider="rotator"}', values: 2000000x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="LivecertCertificateExpiresSoon",provider="intermediate"}', value: 1}
          - {labels: '{alertname="LivecertCertificateAboutToExpire",provider="intermediate"}', value: 1}
          - {labels: '{alertname="LivecertCertificateExpiresSoon",provider="days"}', value: 1}
          - {labels: '{alertname="LivecertTrustedCAsExpireSoon",provider="cas"}', value: 1}
          - {labels: '{alertname="LivecertCAExpiresSoon",provider="rotator"}', value: 1}

  - name: lasting faults of watches, clients, targets and rotations
    interval: 1m
    input_series:
      - {series: 'livecert_warnings{provider="p",instance="pod"}', values: 1x45}
      - {series: 'livecert_conditions{provider="p",instance="pod",reason="TargetRefuses"}', values: 1x45}
      - {series: 'livecert_watch_healthy{provider="p"}', values: 0x45}
      - {series: 'livecert_watch_errors_total{provider="p",reason="closed"}', values: 0+1x45}
      - {series: 'livecert_uncovered_name_handshakes_total{provider="p"}', values: 0+1x45}
      - {series: 'livecert_target_accepts{provider="p",optional="false",target="hooks",instance="pod"}', values: 0x45}
      - {series: 'livecert_rotator_rotation_overdue{provider="p"}', values: 1x45}
      - {series: 'livecert_rotator_target_state{provider="p",optional="false",state="injected"}', values: 0x45}
    promql_expr_test:
      - expr: *firing
        eval_time: 45m
        exp_samples:
          - {labels: '{alertname="LivecertWarnings",provider="p"}', value: 1}
          - {labels: '{alertname="LivecertWatchFailing",provider="p"}', value: 1}
          - {labels: '{alertname="LivecertWatchFlapping",provider="p"}', value: 1}
          - {labels: '{alertname="LivecertUncoveredNames",provider="p"}', value: 1}
          - {labels: '{alertname="LivecertTargetRefuses",provider="p"}', value: 1}
          - {labels: '{alertname="LivecertRotationStuck",provider="p"}', value: 1}
          - {labels: '{alertname="LivecertTargetNotInjected",provider="p"}', value: 1}
    alert_rule_test:
      - alertname: LivecertTargetRefuses
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, provider: p, optional: "false", target: hooks, instance: pod}
            exp_annotations:
              summary: "Calls through hooks fail: it does not accept the certificate of pod"
              description: "Reasons: TargetRefuses. The log has each one's subject and cure."
      - alertname: LivecertWarnings
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: info, provider: p, instance: pod, reason: TargetRefuses}
            exp_annotations:
              summary: Provider p on pod reports TargetRefuses
              description: The log has the subject and the cure, under that reason.
