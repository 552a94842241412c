"""A Ray cluster of two one-core nodes, which listens and speaks on the loopback interface only."""

import os
import secrets
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def two_nodes():
    """Gives the address, and the environment that a client needs."""
    settings = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    settings["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # on any system, this makes 127.0.0.1 each node's address
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, __file__], env=os.environ | settings, **pipes) as keeper:
        address = keeper.stdout.readline().strip()
        assert address.startswith("127.0.0.1:"), address
        yield address, settings


def _keep_until_input_ends():
    from ray._private.node import Node
    from ray.cluster_utils import Cluster

    # Even with reporting off, that process asks the clouds' metadata addresses where it is, and reports once.
    assert hasattr(Node, "start_api_server")
    Node.start_api_server = lambda *_, **__: None
    with tempfile.TemporaryDirectory(prefix="ray") as folder:
        os.environ["RAY_TMPDIR"] = folder  # or its address would replace that of the user's own cluster
        (Path(folder) / "ray").mkdir()
        cluster = Cluster()
        try:
            for _ in range(2):
                cluster.add_node(num_cpus=1, node_ip_address="127.0.0.1", include_dashboard=False, temp_dir=folder)
            print(cluster.address, flush=True)
            sys.stdin.read()
        finally:
            cluster.shutdown()


if __name__ == "__main__":
    _keep_until_input_ends()
