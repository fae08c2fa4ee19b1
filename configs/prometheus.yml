global:
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: stemline
    scrape_interval: 5s
    static_configs:
      - targets: ["127.0.0.1:9464"] # each line's metrics.address
