# Tilde beside one application, which reaches shop~main as the database `shop` on 127.0.0.1:27018.
# It needs Kubernetes 1.29 or later, both images' names, and the URI of Tilde's own user:
#   kubectl create secret generic tilde --from-file=upstream
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: shop-tilde
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: { storage: 20Gi }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop
spec:
  # A state directory has one server, so the old pod must go before the new one comes.
  replicas: 1
  strategy: { type: Recreate }
  selector:
    matchLabels: { app.kubernetes.io/name: shop }
  template:
    metadata:
      labels: { app.kubernetes.io/name: shop }
    spec:
      # The application stops first, and Tilde gets what is left.
      terminationGracePeriodSeconds: 75
      securityContext:
        runAsNonRoot: true
        fsGroup: 1000
        # Otherwise every mount opens the state directory's files to the group.
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      initContainers:
        - name: tilde
          image: registry.example.com/tilde:0.1.0
          # This makes it a sidecar: ready before the application starts, and stopped after it.
          restartPolicy: Always
          env:
            - { name: TILDE_UPSTREAM_FILE, value: /etc/tilde/upstream }
            - { name: TILDE_LISTEN, value: "127.0.0.1:27018" }
            - { name: TILDE_PROJECT, value: shop }
            - { name: TILDE_MAP, value: shop=shop~main }
          ports:
            - { name: tilde-admin, containerPort: 27080 }
          startupProbe:
            httpGet: { path: /readyz, port: 27080 }
            periodSeconds: 2
            failureThreshold: 300
          livenessProbe:
            httpGet: { path: /healthz, port: 27080 }
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: { cpu: 250m, memory: 512Mi }
            limits: { memory: 2Gi }
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: state, mountPath: /var/lib/tilde }
            - { name: secrets, mountPath: /etc/tilde, readOnly: true }
      containers:
        - name: application
          image: registry.example.com/shop:1.0.0
          env:
            # Where MongoDB demands a login, add the application's own user, with the role tildeReadWrite:shop.
            - { name: MONGODB_URI, value: "mongodb://127.0.0.1:27018/shop" }
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
      volumes:
        - name: state
          persistentVolumeClaim: { claimName: shop-tilde }
        - name: secrets
          secret: { secretName: tilde, defaultMode: 0440 }
