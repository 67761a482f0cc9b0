rule_files: [prometheus-rules.yaml]
tests:
  - interval: 1m
    input_series:
      - series: queuedeck_finding{broker="main",queue="orders",code="lost",severity="critical"}
        values: 1 1 stale
      - series: queuedeck_finding{broker="main",queue="jobs",code="no-consumer",severity="info"}
        values: 1 1 1 1
      - series: up{job="queuedeck",instance="a"}
        values: 1 0 0 0
    alert_rule_test:
      - eval_time: 1m
        alertname: QueueFinding
        exp_alerts:
          - exp_labels: {broker: main, queue: orders, code: lost, severity: critical}
            exp_annotations: {summary: lost on main orders}
      - eval_time: 3m
        alertname: QueueFinding
      - eval_time: 2m
        alertname: QueuedeckDown
      - eval_time: 3m
        alertname: QueuedeckDown
        exp_alerts:
          - exp_labels: {job: queuedeck, instance: a, severity: critical}
            exp_annotations: {summary: "a does not answer, so its queues are not watched"}
