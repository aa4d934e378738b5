"""Start two Ray nodes here, print the address and each one's process, and wait for stdin to end.

`ray start` cannot be used: it joins a second node only to a cluster that is open to the network.
"""

import sys

from ray.cluster_utils import Cluster

if __name__ == "__main__":
    cluster = Cluster()
    nodes = [cluster.add_node(include_dashboard=False) for _ in range(2)]
    raylets = (node.all_processes["raylet"][0].process.pid for node in nodes)
    print("Ready:", cluster.address, *raylets, flush=True)
    sys.stdin.read()
    cluster.shutdown()
