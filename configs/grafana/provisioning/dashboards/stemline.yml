apiVersion: 1
providers:
  - name: stemline
    type: file
    options:
      path: /etc/grafana/dashboards
