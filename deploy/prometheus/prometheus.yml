# Scrapes the hosts of ../stamplog.toml. Each cluster is a job whose name begins with `stamplog`.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: stamplog
    scheme: https
    tls_config:
      ca_file: ca.pem
    authorization:
      credentials_file: prometheus.token
    static_configs:
      - targets: ["10.0.0.10:7600", "10.0.0.11:7600", "10.0.0.12:7600"]
