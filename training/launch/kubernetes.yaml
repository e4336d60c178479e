# Two hosts train one model. When either fails, both stop, restart and resume.
# Supply an image with this package and its extra `cuda`, and a ReadWriteMany claim holding corpus/
# and vocab/. With the extra `gcs` or `s3`, URLs can take the claim's place.
# Workers accept unauthenticated connections, so the policy lets only their peers in.
apiVersion: v1
kind: Service
metadata:
  name: bert
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    job-name: bert
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: bert
spec:
  podSelector:
    matchLabels:
      job-name: bert
  ingress:
    - from:
        - podSelector:
            matchLabels:
              job-name: bert
---
apiVersion: batch/v1
kind: Job
metadata:
  name: bert
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  backoffLimit: 100
  podFailurePolicy:
    rules:
      - action: FailJob # the command refused its flags or files, and would again
        onExitCodes:
          containerName: worker
          operator: In
          values: [2]
      - action: Ignore # an eviction or a preemption is no failure
        onPodConditions:
          - type: DisruptionTarget
            status: "True"
  template:
    spec:
      subdomain: bert
      restartPolicy: Never # the Job makes a new pod, under its policy
      terminationGracePeriodSeconds: 300 # time to save after SIGTERM
      containers:
        - name: worker
          image: your-image-with-keras-bert-layers
          command: [kbl, pretrain, /data/corpus]
          args:
            - --vocab=/data/vocab
            - --size=base
            - --recipe=paper
            - --steps=1000000
            - --batch-size=256
            - --warmup=0.01
            - --strategy=multi-worker
            - --out=/data/run
          env:
            - name: INDEX
              valueFrom:
                fieldRef:
                  fieldPath: metadata.annotations['batch.kubernetes.io/job-completion-index']
            - name: TF_CONFIG
              value: >-
                {"cluster": {"worker": ["bert-0.bert:2222", "bert-1.bert:2222"]},
                "task": {"type": "worker", "index": $(INDEX)}}
          resources:
            limits:
              nvidia.com/gpu: 4
          volumeMounts:
            - name: data
              mountPath: /data
            - name: shared-memory
              mountPath: /dev/shm
      volumes:
        - name: data
          persistentVolumeClaim:
            claimName: bert-data
        - name: shared-memory # NCCL needs more than a container's 64 MB
          emptyDir:
            medium: Memory
            sizeLimit: 8Gi
