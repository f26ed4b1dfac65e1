apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../base]
components: [../monitoring]
images:
  - {name: paraphrased, newTag: cuda}
configMapGenerator:
  - name: paraphrased
    behavior: merge
    literals: [PARAPHRASED_DEVICE=cuda, PARAPHRASED_MAX_REQUESTS=512]
patches:
  - target: {kind: Deployment}
    patch: |
      - op: add
        path: /spec/template/spec/containers/0/resources
        value:
          requests: {cpu: "2", memory: 6Gi}
          limits: {memory: 8Gi, nvidia.com/gpu: 1}
      - op: add
        path: /spec/template/spec/tolerations
        value: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
  - target: {kind: HorizontalPodAutoscaler}
    patch: |
      - {op: replace, path: /spec/maxReplicas, value: 4}
      - {op: replace, path: /spec/metrics/0/pods/target/averageValue, value: "1024"}
