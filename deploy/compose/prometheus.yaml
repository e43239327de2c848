global:
  scrape_interval: 5s
scrape_configs:
  - job_name: fuseserve
    static_configs:
      - targets: ["fuseserve:8002"]
