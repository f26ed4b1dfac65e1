# What stands under spec is also a rule file for a plain Prometheus.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: paraphrased
spec:
  groups:
    - name: paraphrased
      rules:
        - alert: ParaphrasedDown
          expr: absent(paraphrased_ready == 1)
          for: 2m
          labels: {severity: critical}
          annotations:
            summary: No replica is ready.
        - alert: ParaphrasedReplicaNotReady
          expr: up{job="paraphrased"} unless on (instance) paraphrased_ready == 1
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.instance }} is not ready. Its log has the cause."
        - alert: ParaphrasedFailing
          expr: |
            sum by (namespace) (rate(paraphrased_requests_total{route=~"/paraphrase|/llm-paraphrase|/score", status=~"500|504"}[5m]))
              / sum by (namespace) (rate(paraphrased_requests_total{route=~"/paraphrase|/llm-paraphrase|/score"}[5m])) > 0.02
          for: 10m
          labels: {severity: critical}
          annotations:
            summary: Over 2% of requests fail or miss their deadline.
        - alert: ParaphrasedOverloaded
          expr: |
            sum by (namespace) (rate(paraphrased_requests_total{route=~"/paraphrase|/llm-paraphrase|/score", status=~"429"}[5m]))
              / sum by (namespace) (rate(paraphrased_requests_total{route=~"/paraphrase|/llm-paraphrase|/score"}[5m])) > 0.05
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: Over 5% of requests are refused. Add replicas.
        - alert: ParaphrasedSlow
          expr: |
            histogram_quantile(0.95,
              sum by (namespace, le) (rate(paraphrased_stage_duration_seconds_bucket{stage="queue"}[5m]))) > 20
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: One request in twenty waits over 20 s for a worker.
        - alert: ParaphrasedLlmFailing
          expr: sum by (namespace, code) (rate(paraphrased_llm_failures_total[5m])) > 0
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: "The LLM route keeps failing with {{ $labels.code }}."
