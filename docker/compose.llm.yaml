# Serves /llm-paraphrase from a llama-server beside the server.
services:
  paraphrased:
    environment:
      PARAPHRASED_NO_LLM: "false"
      PARAPHRASED_LLM_URL: http://llm:8080
      PARAPHRASED_LLM_KIND: llama-server
    depends_on: [llm]

  llm:
    image: ghcr.io/ggml-org/llama.cpp:server
    command: [--host, 0.0.0.0, --port, "8080", --hf-repo, "${LLM_REPO:-HuggingFaceTB/SmolLM2-1.7B-Instruct-GGUF}"]
    volumes: ["llm:/root/.cache"]
    restart: unless-stopped

volumes:
  llm:
