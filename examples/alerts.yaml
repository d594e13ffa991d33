# Prometheus alerting rules for livecert. For the Prometheus Operator, put
# "groups" under the "spec" of a PrometheusRule.
#
# The expiry thresholds suit certificates that live 30 days or more and are
# renewed with a third of that left. Lower them for shorter lives.
groups:
  - name: livecert
    rules:
      - alert: LivecertCertificateExpiresSoon
        expr: livecert_chain_expiration_timestamp_seconds - time() < 7 * 86400
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.source }} has under 7 days left on {{ $labels.instance }}"
          description: It or an issuer that it depends on has not been renewed, or the renewal has not arrived. A subPath mount never updates.

      - alert: LivecertCertificateAboutToExpire
        expr: livecert_chain_expiration_timestamp_seconds - time() < 86400
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.source }} has under a day left on {{ $labels.instance }}"
          description: Handshakes fail once it expires, unless another certificate takes over.

      - alert: LivecertTrustedCAsExpireSoon
        expr: livecert_ca_expiration_timestamp_seconds - time() < 7 * 86400 and livecert_ca_only == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "Every CA of provider {{ $labels.provider }} on {{ $labels.instance }} has under 7 days left"
          description: No peer can be verified once they expire.

      - alert: LivecertNothingToServe
        expr: livecert_certificates == 0 and livecert_ca_only == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "Provider {{ $labels.provider }} on {{ $labels.instance }} has no certificate"
          description: &reasons >-
            Reasons:{{ range printf "livecert_conditions{provider=%q,instance=%q}" $labels.provider $labels.instance | query | sortByLabel "reason" }} {{ .Labels.reason }}{{ end }}.
            The log has each one's subject and cure.

      - alert: LivecertLoadFailing
        expr: livecert_load_healthy == 0 and (livecert_certificates > 0 or livecert_ca_only == 1)
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "Provider {{ $labels.provider }} on {{ $labels.instance }} cannot use what its source holds, and a restart would lose what it serves"
          description: *reasons

      - alert: LivecertWarnings
        expr: livecert_conditions > 0 and ignoring (reason) livecert_warnings > 0
        for: 5m
        labels:
          severity: info
        annotations:
          summary: "Provider {{ $labels.provider }} on {{ $labels.instance }} reports {{ $labels.reason }}"
          description: The log has the subject and the cure, under that reason.

      - alert: LivecertUncoveredNames
        expr: increase(livecert_uncovered_name_handshakes_total[10m]) > 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "Clients ask {{ $labels.instance }} for a name that provider {{ $labels.provider }} does not cover"
          description: The log has the name. On a public address, scanners do this all the time.

      - alert: LivecertWatchFailing
        expr: livecert_watch_healthy == 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "Provider {{ $labels.provider }} on {{ $labels.instance }} may notice changes late"
          description: *reasons

      - alert: LivecertWatchFlapping
        expr: increase(livecert_watch_errors_total{reason=~"overflow|closed"}[30m]) > 10
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "The watch of provider {{ $labels.provider }} on {{ $labels.instance }} keeps breaking ({{ $labels.reason }})"
          description: It recovers each time. A proxy with a short timeout is a common cause.

      - alert: LivecertTargetRefuses
        expr: livecert_target_accepts{optional="false"} == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "Calls through {{ $labels.target }} fail: it does not accept the certificate of {{ $labels.instance }}"
          description: *reasons

  - name: livecert-rotator
    rules:
      # A CA of the default one-year life is replaced with four months left.
      - alert: LivecertCAExpiresSoon
        expr: livecert_rotator_ca_expiration_timestamp_seconds - time() < 30 * 86400
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "The CA in {{ $labels.secret }} has under 30 days left"
          description: It should have been replaced by now. The Secret's Events and the log say what the rotation waits for.

      - alert: LivecertRotationStuck
        expr: livecert_rotator_rotation_overdue == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "The rotation of {{ $labels.secret }} is overdue"
          description: *reasons

      - alert: LivecertTargetNotInjected
        expr: livecert_rotator_target_state{state="injected",optional="false"} == 0
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.target }} does not hold the CAs of {{ $labels.secret }}, so calls may fail and rotations wait"
          description: *reasons
