# A KubeRay service whose replicas take a quarter of a GPU each, on workers that scale with them.
#
#   kubectl create secret generic lrn --from-literal=api-key="$(openssl rand -hex 32)"
#   kubectl apply -f serve/kuberay.yaml
#
# Set the image (Ray at this version, with this package installed) and the model first.
apiVersion: ray.io/v1
kind: RayService
metadata:
  name: lrn
spec:
  serveConfigV2: |
    http_options:
      host: 0.0.0.0
      port: 8000
    applications:
      - name: lrn
        import_path: lrn_ray.stages.deployments:application
        args:
          model: s3://my-bucket/runs/ultrafine/model
          serve.min_replicas: 1
          serve.max_replicas: 16
        deployments:
          - name: Typer
            ray_actor_options: {num_cpus: 1, num_gpus: 0.25}
          - name: Gateway
            user_config: {}
  rayClusterConfig:
    rayVersion: "2.61.0"
    enableInTreeAutoscaling: true
    authOptions:
      mode: token
    headGroupSpec:
      rayStartParams: {num-cpus: "0"}
      template:
        spec:
          containers:
            - name: ray-head
              image: &image my-registry/lrn-ray:latest
              env: &environment
                - name: LRN_API_KEY
                  valueFrom: {secretKeyRef: {name: lrn, key: api-key}}
                - {name: RAY_USAGE_STATS_ENABLED, value: "0"}
              resources:
                limits: {cpu: 2, memory: 8Gi}
    workerGroupSpecs:
      - groupName: gpu
        minReplicas: 1
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: ray-worker
                image: *image
                env: *environment
                resources:
                  limits: {cpu: 4, memory: 16Gi, nvidia.com/gpu: 1}
