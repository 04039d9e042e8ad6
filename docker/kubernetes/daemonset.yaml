# One convtune on each GPU node, which that node's trainers reach at http://convtune:8420.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: convtune
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: convtune}
  template:
    metadata:
      labels: {app.kubernetes.io/name: convtune}
    spec:
      runtimeClassName: nvidia
      nodeSelector: {nvidia.com/gpu.present: "true"}
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      automountServiceAccountToken: false
      # The Service would otherwise add CONVTUNE_* variables of its own.
      enableServiceLinks: false
      containers:
        - name: convtune
          image: registry.example.com/convtune:1.0
          ports:
            - {name: http, containerPort: 8420}
          env:
            # Asking for nvidia.com/gpu instead would take a GPU away from the trainers.
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            - name: CONVTUNE_DB
              valueFrom:
                secretKeyRef: {name: convtune, key: db}
            - name: CONVTUNE_TOKEN
              valueFrom:
                secretKeyRef: {name: convtune, key: token}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 5
            failureThreshold: 36
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 30
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 500m, memory: 2Gi}
            limits: {memory: 16Gi}
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: convtune-state, mountPath: /var/lib/convtune}
            - {name: convtune-tmp, mountPath: /tmp}
      volumes:
        - {name: convtune-state, emptyDir: {}}
        - {name: convtune-tmp, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: convtune
spec:
  selector: {app.kubernetes.io/name: convtune}
  # Another node may have another model of GPU.
  internalTrafficPolicy: Local
  ports:
    - {name: http, port: 8420, targetPort: http}
