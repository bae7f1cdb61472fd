# One sweep as a KubeRay job, on a cluster that grows to four GPU pods and is deleted at the end.
# This file has been checked against schemas, but it has never been launched. docs/cloud.md is the guide.
# Build an image that has `pip install '.[cluster]'` of this checkout, and your project as its working folder.
# Fill in the marked lines. Then, with the KubeRay operator 1.6 or later installed:
#
#   kubectl apply -f docs/clusters/kuberay.yaml
#   kubectl logs -f job/sweep
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: sweep
  namespace: default
spec:
  # FILL IN the bucket, and the MLflow server in place of false. With resume=last, a retry carries the sweep on.
  entrypoint: >-
    python -m tune.sweep space=lr.yaml resume=last resources.gpus=1 concurrency=4
    output=s3://my-bucket/sweeps mlflow=false
  backoffLimit: 2
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: 2.61.0
    authOptions: {mode: token}  # Ray's head exits without a token, which KubeRay then makes
    enableInTreeAutoscaling: true
    headGroupSpec:
      rayStartParams: {num-cpus: "0"}  # so that it trains nothing
      template:
        spec:
          containers:
            - name: head
              image: &image registry.example.com/my-project:1  # FILL IN.
              # Only the head writes to the bucket. FILL IN a secret with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.
              envFrom:
                - secretRef: {name: my-bucket-keys}
              resources:
                limits: {cpu: "4", memory: 12Gi}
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
                  limits: {cpu: "4", memory: 16Gi, nvidia.com/gpu: "1"}
