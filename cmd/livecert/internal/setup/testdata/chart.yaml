---
# Source: shop/templates/disabled.yaml
---
# Source: shop/templates/service.yaml
apiVersion: v1
kind: Service
metadata:
  name: hooks
spec:
  selector: {app: shop}
  ports:
    - {port: 443, targetPort: https}
---
# Source: shop/templates/worker.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: worker
spec:
  template:
    metadata:
      labels: {app: shop}
    spec:
      serviceAccountName: worker
      containers:
        - name: worker
---
# Source: shop/templates/server.yaml
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: server
spec:
  template:
    metadata:
      labels: {app: shop}
    spec:
      serviceAccountName: server
      containers:
        - name: server
          volumeMounts: [{name: tls, mountPath: /tmp/k8s-webhook-server/serving-certs}]
          ports:
            - {name: https, containerPort: 8443}
      volumes:
        - name: database
          secret: {secretName: shop-webhook-database-tls}
        - name: tls
          secret: {secretName: shop-webhook-tls}
---
# Source: shop/templates/alerts.yaml
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: shop
spec:
  summary: "{{ $labels.pod }} is down"
---
# Source: shop/templates/webhooks.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: shop
webhooks:
  - name: orders.shop.example.com
    rules: [{apiGroups: [shop.example.com], apiVersions: [v1], operations: [CREATE], resources: [orders]}]
    clientConfig:
      caBundle: Cg==
      service: {name: hooks, namespace: shop}
---
# Source: shop/templates/apiservice.yaml
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata:
  name: v1.stock.example.com
spec:
  insecureSkipTLSVerify: true
  service: {name: hooks, namespace: shop}
