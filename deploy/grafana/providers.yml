apiVersion: 1
providers:
  - name: fraud-worker
    options: { path: /etc/grafana/dashboards }
