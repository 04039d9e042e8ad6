# The device plugin gives a GPU to one container only. So the trainer asks for all of the node's
# GPUs, and convtune asks the plugin for none and NVIDIA's container runtime for all.
# Needs Kubernetes 1.29.
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  template:
    spec:
      restartPolicy: Never
      runtimeClassName: nvidia
      initContainers:
        - name: convtune
          image: registry.example.com/convtune:1.0
          # This makes it a sidecar: it starts first, and does not keep the Job from ending.
          restartPolicy: Always
          # Only this pod can reach its loopback address, so no token is needed.
          args: [serve, --host, 127.0.0.1, --port, "8420"]
          env:
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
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
            # Every GPU of the node: convtune would also measure on any that another job holds.
            limits: {nvidia.com/gpu: 8}
      volumes:
        - {name: convtune-state, emptyDir: {}}
        - {name: convtune-tmp, emptyDir: {}}
