apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [deployment.yaml, service.yaml, disruption-budget.yaml, autoscaler.yaml]
labels:
  - pairs: {app.kubernetes.io/name: paraphrased}
    includeSelectors: true
configMapGenerator:
  - name: paraphrased
    literals:
      # No caller may start a download. The component remote-llm switches the route on.
      - PARAPHRASED_NO_LLM=true
      # About what two cores finish within the drain.
      - PARAPHRASED_MAX_REQUESTS=32
