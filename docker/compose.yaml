# The server on 127.0.0.1:8080 and Prometheus on 127.0.0.1:9090. Add compose.llm.yaml or compose.cuda.yaml with a further -f.
name: paraphrased

services:
  paraphrased:
    image: paraphrased:cpu
    build:
      context: ..
      dockerfile: docker/Dockerfile
    ports: ["127.0.0.1:8080:8080"]
    environment:
      # Passed on when it is set.
      PARAPHRASED_API_KEY:
      PARAPHRASED_NO_LLM: "true"
    volumes: ["models:/cache"]
    read_only: true
    cap_drop: [ALL]
    # Longer than the server's drain.
    stop_grace_period: 35s
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./prometheus.yaml:/etc/prometheus/prometheus.yml:ro", "metrics:/prometheus"]
    restart: unless-stopped

volumes:
  models:
  metrics:
