# A Ray cluster on GCP: a small head, and up to four spot GPU workers while there is work for them.
# This file has been checked against schemas, but it has never been launched. docs/cloud.md is the guide.
# Make a bucket, and fill in the marked lines. Then, from the root of the checkout:
#
#   pip install -c constraints.txt google-api-python-client
#   ray up docs/clusters/gcp.yaml
#   python -m tune.sweep space=lr.yaml cluster=docs/clusters/gcp.yaml resources.gpus=1 output=gs://my-bucket/sweeps
#   ray down docs/clusters/gcp.yaml
#
# `ray down` deletes the machines and their disks. What stays is what is in the bucket.
cluster_name: warmsweep
max_workers: 4
idle_timeout_minutes: 5

provider:
  type: gcp
  region: us-central1
  availability_zone: us-central1-a
  project_id: my-project  # FILL IN.

auth:
  ssh_user: ubuntu

# Only the head writes to the bucket. The service account that Ray makes for it has access to the project's.
head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # so that it trains nothing
    node_config:
      machineType: n2-standard-4
      disks: &disk
        - boot: true
          autoDelete: true
          type: PERSISTENT
          initializeParams:
            diskSizeGb: 200
            diskType: zones/us-central1-a/diskTypes/pd-balanced  # G2 takes no standard disk. In your zone.
            # FILL IN. Ubuntu 24.04, with an NVIDIA driver that suits torch.
            sourceImage: projects/my-project/global/images/my-image
  gpu:
    min_workers: 0
    max_workers: 4
    resources: {CPU: 4, GPU: 1}
    node_config:
      machineType: g2-standard-4  # comes with one L4
      disks: *disk
      scheduling: {provisioningModel: SPOT, instanceTerminationAction: DELETE, onHostMaintenance: TERMINATE}

auth_mode: token

# What is installed: this checkout. Your own code does not belong here, as it travels with each sweep.
file_mounts:
  ~/.warmsweep/source/pyproject.toml: pyproject.toml
  ~/.warmsweep/source/constraints.txt: constraints.txt
  ~/.warmsweep/source/README.md: README.md
  ~/.warmsweep/source/tune: tune
  ~/.warmsweep/source/trainables: trainables
  ~/.warmsweep/source/search_spaces: search_spaces
rsync_exclude: ["**/__pycache__"]

initialization_commands:
  - sudo apt-get -o DPkg::Lock::Timeout=600 update -qq
  - sudo apt-get -o DPkg::Lock::Timeout=600 install -y -qq python3-venv

setup_commands:
  - test -x ~/.warmsweep/venv/bin/pip || python3 -m venv ~/.warmsweep/venv
  # `ray down` and `ray attach` look for Ray in a login shell.
  - grep -qs warmsweep/venv ~/.bashrc || printf '\n%s\n' 'export PATH=~/.warmsweep/venv/bin:$PATH' >> ~/.bashrc
  # Only when a file has changed, since a running sweep needs what is installed.
  - >-
    cd ~/.warmsweep/source; [ -z "$(find . -type f -cnewer ../venv/installed 2>&1)" ] ||
    (../venv/bin/pip install -q -c constraints.txt '.[cluster]' && rm -rf build && touch ../venv/installed)

head_setup_commands:
  - ~/.warmsweep/venv/bin/pip install -q -c ~/.warmsweep/source/constraints.txt google-api-python-client
  - grep -qs MLFLOW_TRACKING_URI ~/.bashrc || echo 'export MLFLOW_TRACKING_URI=http://127.0.0.1:5000' >> ~/.bashrc

# Left out, this key would take Ray's own default.
worker_setup_commands: []

# tune.cluster.node runs the `ray start` after it, and adds MLflow on the head's 127.0.0.1:5000.
head_start_ray_commands:
  - >-
    ulimit -n $(ulimit -Hn); ~/.warmsweep/venv/bin/python -m tune.cluster.node
    ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - >-
    ulimit -n $(ulimit -Hn); ~/.warmsweep/venv/bin/python -m tune.cluster.node
    ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
