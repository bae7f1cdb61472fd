# A Ray cluster on machines that you can reach by SSH. docs/cloud.md is the guide.
# Fill in the three marked lines. Then, from this folder:
#
#   ray up cluster.yaml
#   python -m tune.sweep space=lr.yaml cluster=cluster.yaml
#   ray down cluster.yaml
#
# Each machine needs Linux, rsync, and Python 3.11 or later with venv, in the same version on all.
cluster_name: warmsweep

provider:
  type: local
  head_ip: 192.0.2.10                   # FILL IN. Never localhost.
  worker_ips: [192.0.2.11, 192.0.2.12]  # FILL IN. May be empty.

auth:
  ssh_user: ubuntu                      # FILL IN.
  # The head logs in to the workers. If it has no key for that, name one here: Ray copies it to the head.
  # ssh_private_key: ~/.ssh/id_ed25519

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

setup_commands:
  - test -x ~/.warmsweep/venv/bin/pip || python3 -m venv ~/.warmsweep/venv
  # `ray down` and `ray attach` look for Ray in a login shell.
  - grep -qs warmsweep/venv ~/.bashrc || printf '\n%s\n' 'export PATH=~/.warmsweep/venv/bin:$PATH' >> ~/.bashrc
  # Only when a file has changed, since a running sweep needs what is installed.
  - >-
    cd ~/.warmsweep/source; [ -z "$(find . -type f -cnewer ../venv/installed 2>&1)" ] ||
    (../venv/bin/pip install -q -c constraints.txt '.[cluster]' && rm -rf build && touch ../venv/installed)

head_setup_commands:
  - grep -qs MLFLOW_TRACKING_URI ~/.bashrc || echo 'export MLFLOW_TRACKING_URI=http://127.0.0.1:5000' >> ~/.bashrc

# Left out, this key would take Ray's own default.
worker_setup_commands: []

# tune.cluster.node runs the `ray start` after it, adds MLflow on the head's 127.0.0.1:5000, and ends all of
# it on every node after `ray down`. To keep trials off the head, add --num-cpus=0 --num-gpus=0.
# Ray's newer autoscaler never starts the workers of a local provider, so it is turned off.
head_start_ray_commands:
  - >-
    ulimit -n $(ulimit -Hn); RAY_enable_autoscaler_v2=0 ~/.warmsweep/venv/bin/python -m tune.cluster.node
    ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - >-
    ulimit -n $(ulimit -Hn); ~/.warmsweep/venv/bin/python -m tune.cluster.node
    ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
