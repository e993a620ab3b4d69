"""A head on loopback. A line on stdin adds a one-CPU node, or with `replace` replaces one. Its end stops all.

Run it with the variables of `fairscale_ray.common.quiet.local_ray_environment`.
"""

import os
import sys

from ray.cluster_utils import Cluster

assert os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] == "0"
assert os.path.exists(os.path.expanduser("~/ray_bootstrap_config.yaml"))
STORE = {"object_store_memory": 400_000_000}
head = {
    "num_cpus": 0,
    "include_dashboard": True,
    "dashboard_host": "127.0.0.1",
    "dashboard_port": int(sys.argv[1]),
}
cluster = Cluster(
    initialize_head=True, head_node_args=head | STORE | {"dashboard_agent_listen_port": int(sys.argv[2])}
)
try:
    nodes = []
    print("ready", cluster.address, flush=True)
    for line in sys.stdin:
        if "replace" in line:
            cluster.remove_node(nodes.pop(0), allow_graceful=False)
        nodes.append(cluster.add_node(num_cpus=1, dashboard_agent_listen_port=0, **STORE))
finally:
    cluster.shutdown()
