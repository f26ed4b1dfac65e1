apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: paraphrased
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {app.kubernetes.io/name: paraphrased}
  endpoints:
    - {port: http, interval: 15s}
