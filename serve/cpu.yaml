# On a running Ray:  serve run serve/cpu.yaml
# Edit the thresholds and `serve deploy` the file again to change them without a restart.
proxy_location: HeadOnly
http_options:
  # Serve's own default is every interface. For another address, set LRN_API_KEY before Ray starts.
  host: 127.0.0.1
  port: 8000
applications:
  - name: lrn
    import_path: lrn_ray.stages.deployments:application
    args:
      model: runs/ultrafine/model  # on several nodes: a URI, a hub id or a shared path
      serve.min_replicas: 1
      serve.max_replicas: 4
    deployments:
      - name: Typer
        ray_actor_options: {num_cpus: 2}
      - name: Gateway
        user_config: {}  # such as {decision: 0.3}
