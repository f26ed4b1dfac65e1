# Needs the Prometheus Operator. Grafana's sidecar finds the dashboard by its label.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [service-monitor.yaml, alerts.yaml]
configMapGenerator:
  - name: paraphrased-dashboard
    files: [paraphrased.json=dashboard.json]
    options:
      disableNameSuffixHash: true
      labels: {grafana_dashboard: "1"}
