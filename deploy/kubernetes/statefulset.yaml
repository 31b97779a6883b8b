# One Tilde for many applications, at mongodb://USER:PASSWORD@tilde:27018/shop~main?tls=true
# It needs the image's name, the URI of Tilde's own user, and a certificate for the name `tilde`:
#   kubectl create secret generic tilde --from-file=upstream
#   kubectl create secret tls tilde-tls --cert tls.crt --key tls.key
apiVersion: v1
kind: Service
metadata:
  name: tilde
  labels: { app.kubernetes.io/name: tilde }
spec:
  selector: { app.kubernetes.io/name: tilde }
  ports:
    - { name: mongodb, port: 27018, targetPort: mongodb }
---
apiVersion: v1
kind: Service
metadata:
  name: tilde-admin
  labels: { app.kubernetes.io/name: tilde }
spec:
  clusterIP: None
  # Metrics and the API matter most while the server is not ready.
  publishNotReadyAddresses: true
  selector: { app.kubernetes.io/name: tilde }
  ports:
    - { name: admin, port: 27080, targetPort: admin }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: tilde
spec:
  # A project has one server. To spread the load, run another StatefulSet with other projects.
  replicas: 1
  serviceName: tilde-admin
  selector:
    matchLabels: { app.kubernetes.io/name: tilde }
  template:
    metadata:
      labels: { app.kubernetes.io/name: tilde }
    spec:
      terminationGracePeriodSeconds: 45
      automountServiceAccountToken: false
      # The Services above would otherwise put variables that start with TILDE_ into the container.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 1000
        # Otherwise every mount opens the state directory's files to the group.
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: tilde
          image: registry.example.com/tilde:0.1.0
          env:
            - { name: TILDE_UPSTREAM_FILE, value: /etc/tilde/upstream }
            - { name: TILDE_ADVERTISE, value: "tilde:27018" }
            - { name: TILDE_TLS_CERT, value: /etc/tilde/tls.crt }
            - { name: TILDE_TLS_KEY, value: /etc/tilde/tls.key }
          ports:
            - { name: mongodb, containerPort: 27018 }
            - { name: admin, containerPort: 27080 }
          # Not /readyz: that fails while capture has stopped, when applications can still read and write.
          readinessProbe:
            tcpSocket: { port: mongodb }
            periodSeconds: 2
          livenessProbe:
            httpGet: { path: /healthz, port: admin, scheme: HTTPS }
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: { cpu: "1", memory: 1Gi }
            limits: { memory: 2Gi }
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: state, mountPath: /var/lib/tilde }
            - { name: secrets, mountPath: /etc/tilde, readOnly: true }
      volumes:
        - name: secrets
          projected:
            defaultMode: 0440
            sources:
              - secret: { name: tilde }
              - secret: { name: tilde-tls }
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 50Gi }
