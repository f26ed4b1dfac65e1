# Switches /llm-paraphrase on, with another server's model. Set the URL and the kind to yours.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
configMapGenerator:
  - name: paraphrased
    behavior: merge
    literals:
      - PARAPHRASED_NO_LLM=false
      - PARAPHRASED_LLM_URL=http://llm:8080
      - PARAPHRASED_LLM_KIND=llama-server
