# The metric comes through the custom metrics API, which prometheus-adapter serves.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: paraphrased
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: paraphrased}
  minReplicas: 2
  maxReplicas: 10
  metrics:
    - type: Pods
      pods:
        metric: {name: paraphrased_queue_depth}
        # About one batch of samples.
        target: {type: AverageValue, averageValue: "64"}
  behavior:
    scaleUp: {stabilizationWindowSeconds: 30}
