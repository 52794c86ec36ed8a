apiVersion: 1
datasources:
  - name: rackloop
    uid: rackloop
    type: prometheus
    access: proxy
    url: https://agent:8086
    isDefault: true
    basicAuth: true
    basicAuthUser: grafana
    jsonData:
      # Without these two, Grafana fills its variables through the slow /api/v1/series.
      prometheusType: Prometheus
      prometheusVersion: 3.5.0
      timeInterval: 10s
      httpMethod: POST
      tlsAuthWithCACert: true
    secureJsonData:
      basicAuthPassword: $__file{/secrets/grafana.token}
      tlsCACert: $__file{/secrets/ca.pem}
