# The operator itself. Apply the RBAC file for its --cert-source as well.
apiVersion: v1
kind: Namespace
metadata:
  name: example-operator
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: operator
  namespace: example-operator
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: operator
  namespace: example-operator
spec:
  replicas: 2
  strategy:
    rollingUpdate:
      maxUnavailable: 0 # An old pod goes only when a new one is ready.
  selector:
    matchLabels:
      app.kubernetes.io/name: example-operator
  template:
    metadata:
      labels:
        app.kubernetes.io/name: example-operator
    spec:
      serviceAccountName: operator
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: operator
          image: example.invalid/operator:dev # Built by ../Dockerfile.
          args:
            - --cert-source=rotator
            - --cert-secret=webhook-tls
            - --service=webhook
            - --webhook-configuration=example-operator
          env:
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
          ports:
            - name: webhook
              containerPort: 9443
            - name: metrics
              containerPort: 8443
            - name: probes
              containerPort: 8081
          # A pod is told to stop before it has left its Service. Without this
          # pause it refuses the calls that are still on their way to it.
          lifecycle:
            preStop:
              sleep:
                seconds: 5
          readinessProbe:
            httpGet:
              path: /readyz
              port: probes
            # The first probe usually comes before the certificate is trusted,
            # and by default the next would come ten seconds later.
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet:
              path: /healthz
              port: probes
            timeoutSeconds: 5
          resources:
            requests:
              cpu: 10m
              memory: 64Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
---
apiVersion: v1
kind: Service
metadata:
  name: webhook
  namespace: example-operator
spec:
  selector:
    app.kubernetes.io/name: example-operator
  ports:
    - name: webhook
      port: 443
      targetPort: webhook
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: example-operator
webhooks:
  - name: owner-label.example.com
    # There is no caBundle here, so applying this file again keeps the injected one.
    clientConfig:
      service:
        name: webhook
        namespace: example-operator
        path: /validate-configmap
    # Namespaces opt in, so an outage of the webhook cannot block its own repair.
    namespaceSelector:
      matchLabels:
        example.com/check-owners: "true"
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [configmaps]
        operations: [CREATE, UPDATE]
    failurePolicy: Fail
    sideEffects: None
    admissionReviewVersions: [v1]
