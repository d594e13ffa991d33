# The parts of a kubebuilder project that setup reads, as kustomize renders them.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: orders.shop.example.com
  annotations:
    cert-manager.io/inject-ca-from: shop-system/shop-serving-cert
spec:
  versions: [{name: v1, served: true, storage: true}, {name: v2, served: true}]
  conversion:
    strategy: Webhook
    webhook:
      clientConfig:
        service: {name: shop-webhook-service, namespace: shop-system, path: /convert}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: carts.shop.example.com
spec:
  group: shop.example.com
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: shop-manager-rolebinding
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: shop-manager-role}
subjects:
- {kind: ServiceAccount, name: shop-controller-manager, namespace: shop-system}
---
apiVersion: v1
kind: Service
metadata:
  name: shop-webhook-service
  namespace: shop-system
spec:
  ports:
  - port: 443
    targetPort: 9443
  selector:
    control-plane: controller-manager
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop-controller-manager
  namespace: shop-system
  labels:
    app.kubernetes.io/managed-by: kustomize
spec:
  template:
    metadata:
      labels:
        control-plane: controller-manager
    spec:
      serviceAccountName: shop-controller-manager
      containers:
      - name: manager
        args:
        - --leader-elect
        - --webhook-cert-path=/tmp/k8s-webhook-server/serving-certs
        ports:
        - containerPort: 9443
        volumeMounts:
        - name: webhook-certs
          mountPath: /tmp/k8s-webhook-server/serving-certs
      volumes:
      - name: webhook-certs
        secret:
          secretName: webhook-server-cert
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: shop-metrics-certs
  namespace: shop-system
spec:
  dnsNames: [SERVICE_NAME.SERVICE_NAMESPACE.svc]
  secretName: metrics-server-cert
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: shop-serving-cert
  namespace: shop-system
spec:
  dnsNames: [shop-webhook-service.shop-system.svc]
  secretName: webhook-server-cert
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: shop-mutating-webhook-configuration
  annotations:
    cert-manager.io/inject-ca-from: shop-system/shop-serving-cert
webhooks:
- name: morder-v1.kb.io
  rules: [{apiGroups: [shop.example.com], apiVersions: [v1], operations: [CREATE], resources: [orders]}]
  clientConfig:
    service: {name: shop-webhook-service, namespace: shop-system, path: /mutate}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: shop-validating-webhook-configuration
  annotations:
    cert-manager.io/inject-ca-from: shop-system/shop-serving-cert
webhooks:
- name: vorder-v1.kb.io
  rules: [{apiGroups: [shop.example.com], apiVersions: [v1], operations: [CREATE], resources: [orders]}]
  clientConfig:
    service: {name: shop-webhook-service, namespace: shop-system, path: /validate}
