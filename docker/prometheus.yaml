global:
  scrape_interval: 15s

scrape_configs:
  - job_name: paraphrased
    static_configs:
      - targets: ["paraphrased:8080"]
