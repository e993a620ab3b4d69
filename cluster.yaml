# A CPU head and up to four 8 × A100 workers on AWS, for `ray up cluster.yaml`. See docs/cluster.md.
# Replace every value that contains CHANGE-ME, and run `make wheel` first.
cluster_name: fairscale-ray
max_workers: 4
idle_timeout_minutes: 10

provider:
  type: aws
  region: us-east-1
  use_internal_ips: true  # reach the head through your VPN or bastion
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # it runs the driver and MLflow, and no trials
    node_config:
      InstanceType: m6i.4xlarge
      # Ubuntu 24.04 with NVIDIA's driver. The set-up below refuses one that is too old for CUDA 13.
      ImageId: &image resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
      NetworkInterfaces:
        - DeviceIndex: 0
          AssociatePublicIpAddress: false  # whatever the subnet's default
          # It needs a way out, such as a NAT gateway, for set-up and for pretrained weights.
          SubnetId: &subnet subnet-CHANGE-ME
          # Allow all traffic from and to this same group, which EFA needs, SSH from your own network, and HTTP(S) out.
          Groups: &groups [sg-CHANGE-ME]
      # Its role needs deploy/head-policy.json.
      IamInstanceProfile: {Name: head-CHANGE-ME}
      BlockDeviceMappings: &disks
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 300, VolumeType: gp3, Encrypted: true}}
  a100:
    min_workers: 0
    max_workers: 4
    resources: {CPU: 96, GPU: 8}
    node_config:
      InstanceType: p4d.24xlarge
      ImageId: *image
      # EFA on all four cards, for NCCL between nodes. EC2 gives no public address to a node with several interfaces.
      NetworkInterfaces:
        - {NetworkCardIndex: 0, DeviceIndex: 0, InterfaceType: efa, SubnetId: *subnet, Groups: *groups}
        - {NetworkCardIndex: 1, DeviceIndex: 1, InterfaceType: efa-only, SubnetId: *subnet, Groups: *groups}
        - {NetworkCardIndex: 2, DeviceIndex: 1, InterfaceType: efa-only, SubnetId: *subnet, Groups: *groups}
        - {NetworkCardIndex: 3, DeviceIndex: 1, InterfaceType: efa-only, SubnetId: *subnet, Groups: *groups}
      # Its role needs only that policy's UseTheBucket.
      IamInstanceProfile: {Name: worker-CHANGE-ME}
      BlockDeviceMappings: *disks
      # Trials resume after pre-emption, so spot instances are safe:
      # InstanceMarketOptions: {MarketType: spot}

file_mounts:
  ~/dist: dist
  ~/constraints.txt: constraints.txt
  ~/.ray/auth_token: ~/.ray/auth_token  # from `ray get-auth-token --generate`

initialization_commands: []
setup_commands:
  # At first boot, automatic updates hold apt's locks.
  - >-
    (for try in $(seq 60); do sudo apt-get update -q && sudo apt-get install -qy python3-venv && exit; sleep 10; done;
    exit 1)
  # The image's own Python is too old.
  - python3 -m venv ~/uv && ~/uv/bin/pip install -q uv && ~/uv/bin/uv venv --allow-existing --seed --python 3.14 ~/venv
  # pip would keep an installed wheel of the same version, and older wheels stay in ~/dist.
  - ~/venv/bin/pip uninstall -qy fairscale-ray
  - ~/venv/bin/pip install -q -c ~/constraints.txt "$(ls -t ~/dist/*.whl | head -1)[onnx,transformers]" boto3
  - >-
    grep -q fairscale ~/.bashrc || echo 'export PATH=~/venv/bin:$PATH RAY_AUTH_MODE=token
    RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled MLFLOW_DISABLE_TELEMETRY=true
    MLFLOW_MODEL_CATALOG_URI= DO_NOT_TRACK=1  # fairscale-ray' >> ~/.bashrc
head_setup_commands: []
worker_setup_commands:
  - >-
    test "$(nvidia-smi --query-gpu=driver_version --format=csv,noheader | head -1 | cut -d. -f1)" -ge 580
    || { echo 'CUDA 13 needs NVIDIA driver 580 or later'; exit 1; }

head_start_ray_commands:
  # MLflow listens on the head's private address, which only the security group's members can reach.
  - >-
    address=$(hostname -I | cut -d' ' -f1); curl -sf http://$address:5000/health ||
    (MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false setsid nohup mlflow server --host $address --port 5000
    --backend-store-uri sqlite:///$HOME/mlflow.db --artifacts-destination s3://CHANGE-ME/mlflow > ~/mlflow.log 2>&1 &)
  - ray stop
  - >-
    ulimit -n 65536; unset LD_LIBRARY_PATH; MLFLOW_TRACKING_URI=http://$(hostname -I | cut -d' ' -f1):5000
    ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  # The login shell puts the image's cuDNN and NCCL before torch's own. Only EFA's libraries are kept.
  - >-
    ulimit -n 65536;
    LD_LIBRARY_PATH=/opt/amazon/efa/lib:/opt/amazon/ofi-nccl/lib:/opt/amazon/ofi-nccl/lib/x86_64-linux-gnu
    ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
