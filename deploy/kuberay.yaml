# One study as a RayJob, for KubeRay 1.5.1 or later: `kubectl apply -f deploy/kuberay.yaml`. See docs/cluster.md.
# Replace every value that contains CHANGE-ME. The volume is ReadWriteMany, and holds the study file and the data.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: fairscale-ray
spec:
  entrypoint: >-
    fairscale-ray run /shared/study.yaml --out /shared/results
    --set train.autoscale=true --set train.device=gpu --set tracking.uri=http://mlflow-CHANGE-ME:5000
  backoffLimit: 2  # each new try resumes
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions: {mode: token}
    enableInTreeAutoscaling: true
    autoscalerOptions: {idleTimeoutSeconds: 600}
    headGroupSpec:
      rayStartParams: {num-cpus: "0"}  # it runs the driver, and no trials
      template:
        spec:
          containers:
            - name: head
              image: &image fairscale-ray-CHANGE-ME
              resources:
                limits: {cpu: "8", memory: 48Gi}
              volumeMounts: &mounts
                - {name: shared, mountPath: /shared}
                - {name: memory, mountPath: /dev/shm}
          volumes: &volumes
            - {name: shared, persistentVolumeClaim: {claimName: shared-CHANGE-ME}}
            - {name: memory, emptyDir: {medium: Memory}}  # for the object store and NCCL
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: worker
                image: *image
                resources:
                  limits: {cpu: "64", memory: 512Gi, nvidia.com/gpu: 8}
                volumeMounts: *mounts
            volumes: *volumes
