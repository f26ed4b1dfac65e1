apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../base]
components: [../monitoring]
images:
  - {name: paraphrased, newTag: cpu}
patches:
  - target: {kind: Deployment}
    patch: |
      # The server takes a thread for each core of its limit.
      - op: add
        path: /spec/template/spec/containers/0/resources
        value:
          requests: {cpu: "2", memory: 2Gi}
          limits: {cpu: "2", memory: 3Gi}
