# One model on CPUs: see docs/operating.md.
# It needs a volume claim named `models`, whose folder `sentiment` is what `kbl export` wrote.
# Pods on several nodes read it, so its access mode is ReadOnlyMany or ReadWriteMany.
apiVersion: v1
kind: ConfigMap
metadata:
  name: sentiment
data:
  monitoring.config: |
    prometheus_config { enable: true path: "/metrics" }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: sentiment
spec:
  replicas: 2
  selector:
    matchLabels: { app: sentiment }
  template:
    metadata:
      labels: { app: sentiment }
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8501"
        prometheus.io/path: /metrics
    spec:
      automountServiceAccountToken: false
      nodeSelector:
        kubernetes.io/arch: amd64
      containers:
        - name: serving
          image: tensorflow/serving:2.20.0
          args:
            - --monitoring_config_file=/config/monitoring.config
            - --max_num_load_retries=0
            - --rest_api_timeout_in_ms=30000
            # A request holds a thread until it is answered.
            - --grpc_max_threads=256
            - --rest_api_num_threads=256
            # Match the CPUs requested below. TensorFlow would otherwise count all the node's CPUs.
            - --tensorflow_intra_op_parallelism=2
            - --tensorflow_inter_op_parallelism=2
          env:
            - { name: MODEL_NAME, value: sentiment }
            - { name: TF_ENABLE_ONEDNN_OPTS, value: "1" }
            - { name: TF_ONEDNN_ASSUME_FROZEN_WEIGHTS, value: "1" }
            - { name: MALLOC_ARENA_MAX, value: "2" }
          ports:
            - { name: grpc, containerPort: 8500 }
            - { name: rest, containerPort: 8501 }
          # For BERT-base in float32, with room for two versions during a rollout.
          resources:
            requests: { cpu: "2", memory: 3Gi }
            limits: { memory: 3Gi }
          # This request fails until a version has loaded and warmed up.
          startupProbe:
            httpGet: { path: /v1/models/sentiment/metadata, port: rest }
            periodSeconds: 2
            failureThreshold: 150
          readinessProbe:
            httpGet: { path: /v1/models/sentiment/metadata, port: rest }
            timeoutSeconds: 5
          # TCP, because a busy server answers HTTP late.
          livenessProbe:
            tcpSocket: { port: grpc }
          securityContext:
            runAsNonRoot: true
            runAsUser: 65534
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: models, mountPath: /models, readOnly: true }
            - { name: config, mountPath: /config, readOnly: true }
      volumes:
        - name: models
          persistentVolumeClaim: { claimName: models, readOnly: true }
        - name: config
          configMap: { name: sentiment }
---
# The server has no authentication, so keep this service inside the cluster.
apiVersion: v1
kind: Service
metadata:
  name: sentiment
spec:
  selector: { app: sentiment }
  ports:
    - { name: grpc, port: 8500, targetPort: grpc }
    - { name: rest, port: 8501, targetPort: rest }
