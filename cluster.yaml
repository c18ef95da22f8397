# A Ray cluster on AWS: a CPU head, rollout workers and GPU learners that start when a run needs them.
# docs/cluster.md lists what to create first: the security group, the role and the bucket.
cluster_name: rlhf-ray
auth_mode: token
max_workers: 10
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # the driver and the labelling page run here, and nothing else
    node_config:
      InstanceType: m6i.xlarge
      # Ubuntu 24.04 with NVIDIA's driver.
      ImageId: &image resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
      # Your own group: without one, the launcher opens SSH to the whole internet.
      SecurityGroupIds: &groups [sg-REPLACE_ME]
      IamInstanceProfile: {Name: rlhf-ray-head}
      BlockDeviceMappings: &disk [{DeviceName: /dev/sda1, Ebs: {VolumeSize: 150}}]
  rollout:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 16}
    node_config:
      InstanceType: c6i.4xlarge
      InstanceMarketOptions: {MarketType: spot}  # training outlives a lost runner
      ImageId: *image
      SecurityGroupIds: *groups
      IamInstanceProfile: {Name: rlhf-ray-worker}  # a search's trials write to the bucket
      BlockDeviceMappings: *disk
  learner:
    min_workers: 0
    max_workers: 2
    resources: {CPU: 4, GPU: 1}
    node_config:
      InstanceType: g6.xlarge
      ImageId: *image
      SecurityGroupIds: *groups
      IamInstanceProfile: {Name: rlhf-ray-worker}
      BlockDeviceMappings: *disk

# `make dist` puts this checkout's wheel there, with the versions of your own Python and libraries.
file_mounts:
  ~/dist: dist

setup_commands:
  # On first boot Ubuntu's own upgrades hold apt's locks, and the launcher gives up on any failure.
  - >-
    timeout 900 sh -c 'until sudo apt-get update -qq &&
    sudo DEBIAN_FRONTEND=noninteractive apt-get install -y -qq python3-venv swig g++ libosmesa6;
    do sleep 5; done'
  # Ubuntu's Python is too old, and Ray wants the very same version on every node.
  - python3 -m venv ~/uv && ~/uv/bin/pip install uv
  - ~/uv/bin/uv venv --allow-existing --seed --python "$(cat ~/dist/python-version)" ~/venv
  - >-
    ~/venv/bin/pip install --constraint ~/dist/constraints.txt
    "$(ls ~/dist/rlhf_ray-*.whl)[atari,box2d,cluster,minari,mujoco,onnx]"
  - ~/venv/bin/pip install --force-reinstall --no-deps ~/dist/rlhf_ray-*.whl dm-control
  - grep -q venv/bin ~/.bashrc || echo 'export PATH=~/venv/bin:$PATH' >> ~/.bashrc
head_setup_commands: []
worker_setup_commands: []

# Ray posts one report even with usage statistics off, so its address is pointed at nothing.
# It keeps a socket open to each worker, so a shell's usual 1,024 descriptors run out.
head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n hard; RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/
    ray start --head --port=6379 --disable-usage-stats --dashboard-host=127.0.0.1
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n hard; ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
