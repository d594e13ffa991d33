# A patch for the Deployment, which switches it to --cert-source=file.
spec:
  template:
    spec:
      containers:
        - name: operator
          args: [--cert-source=file, --cert-dir=/tls]
          volumeMounts:
            - name: tls
              mountPath: /tls # Never with subPath: the kubelet does not update such a mount.
              readOnly: true
      volumes:
        - name: tls
          secret:
            secretName: webhook-tls
