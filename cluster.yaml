# A CPU head and autoscaling GPU workers on AWS. docs/cluster.md has the steps; run `ray up cluster.yaml` in this folder.
# It passes Ray's validator, but it has not been launched on a real cloud.
cluster_name: lrn-ray
max_workers: 8
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false
  # The launcher's own security group opens SSH alone. Reach the dashboard through `ray dashboard cluster.yaml`.

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    # No work is scheduled here: the driver, Train's controller and Tune's trials reserve no CPU.
    resources: {CPU: 0}
    node_config:
      InstanceType: m6i.xlarge
      ImageId: &image ami-REPLACE  # your region's Ubuntu 24.04 image with NVIDIA's drivers
      # Shared storage is an S3 bucket. This profile must allow reading and writing it, and on the head
      # also EC2 and iam:PassRole, for the autoscaler.
      IamInstanceProfile: {Name: lrn-ray-head}
      BlockDeviceMappings: &disk
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200, VolumeType: gp3, Encrypted: true}}
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 4, GPU: 1}
    node_config:
      InstanceType: g6.xlarge
      ImageId: *image
      IamInstanceProfile: {Name: lrn-ray-worker}
      BlockDeviceMappings: *disk
      InstanceMarketOptions: {MarketType: spot}  # every stage outlives a lost worker; delete this for on-demand

file_mounts:
  ~/lrn-ray/lrn_ray: lrn_ray
  ~/lrn-ray/pipelines: pipelines
  ~/lrn-ray/tune: tune
  ~/lrn-ray/pyproject.toml: pyproject.toml
  ~/lrn-ray/README.md: README.md
  ~/lrn-ray/constraints.txt: constraints.txt
  ~/.ray/auth_token: ~/.ray/auth_token  # made by `ray get-auth-token --generate`
rsync_exclude: ["**/__pycache__"]

# These replace the launcher's defaults, which install a nightly Ray and open the dashboard on every interface.
setup_commands:
  - sudo apt-get update -qq && sudo apt-get install -y -qq python3-venv
  - python3 -m venv ~/venv && ~/venv/bin/pip install --quiet --constraint ~/lrn-ray/constraints.txt ~/lrn-ray boto3
  - grep -q venv/bin ~/.bashrc || sed -i '1i export PATH=~/venv/bin:$PATH RAY_AUTH_MODE=token' ~/.bashrc
head_setup_commands: []
worker_setup_commands: []
head_start_ray_commands:
  - ~/venv/bin/ray stop
  - >-
    ulimit -n 65536; RAY_AUTH_MODE=token ~/venv/bin/ray start --head --port=6379 --dashboard-host=127.0.0.1
    --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ~/venv/bin/ray stop
  - ulimit -n 65536; RAY_AUTH_MODE=token ~/venv/bin/ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
