apiVersion: 1
providers:
  - name: fuseserve
    type: file
    options: {path: /etc/dashboards}
