# The trainer and convtune name one resource claim, so both get the same GPUs.
# Needs Kubernetes 1.34 and NVIDIA's DRA driver for GPUs.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: train-gpu
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly: {deviceClassName: gpu.nvidia.com, allocationMode: ExactCount, count: 1}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  template:
    spec:
      restartPolicy: Never
      resourceClaims:
        - {name: gpu, resourceClaimTemplateName: train-gpu}
      initContainers:
        - name: convtune
          image: registry.example.com/convtune:1.0
          # This makes it a sidecar: it starts first, and does not keep the Job from ending.
          restartPolicy: Always
          # Only this pod can reach its loopback address, so no token is needed.
          args: [serve, --host, 127.0.0.1, --port, "8420"]
          env:
            - name: CONVTUNE_DB
              valueFrom:
                secretKeyRef: {name: convtune, key: db, optional: true}
          # A start-up or readiness probe would make the trainer depend on the tuner.
          livenessProbe:
            exec:
              command: [python3, /opt/convtune/healthcheck.py, "8420"]
            initialDelaySeconds: 120
            periodSeconds: 30
            timeoutSeconds: 10
          resources:
            # Equal to the limits, so that a Guaranteed pod stays one.
            requests: {cpu: "2", memory: 4Gi}
            limits: {cpu: "2", memory: 4Gi}
            claims: [{name: gpu}]
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: convtune-state, mountPath: /var/lib/convtune}
            - {name: convtune-tmp, mountPath: /tmp}
      containers:
        - name: trainer
          image: registry.example.com/trainer:1.0
          # Its image needs convtune too. Layers run as stock until the sidecar has answered.
          command: [convtune, run, --, python, train.py]
          env:
            - {name: CONVTUNE_URL, value: "http://127.0.0.1:8420"}
          resources:
            claims: [{name: gpu}]
      volumes:
        - {name: convtune-state, emptyDir: {}}
        - {name: convtune-tmp, emptyDir: {}}
