import os
import signal
import sys

import pytest
from support import PATIENCE, Cluster

import corf

# The tests' own clusters are the only ones that they may reach.
for variable in ("CORF_COORDINATOR", "CORF_RANK", "CORF_TRAINERS", "RANK", "WORLD_SIZE"):
    os.environ.pop(variable, None)
os.environ["PATH"] = os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"]
os.environ["CORF_RUN_NO_SAVE"] = "1"  # a test that is about that has a folder of its own
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["CORF_SERVER_THREADS"] = "1"  # by default, what travels depends on the machine's cores

# A shell's background job ignores Ctrl-C, and so would every process that the tests start.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def start_cluster():
    clusters = []

    def start(**options):
        clusters.append(Cluster(**options))
        return clusters[-1]

    yield start
    for cluster in clusters:
        cluster.close()


@pytest.fixture
def cluster(start_cluster):
    return start_cluster()


@pytest.fixture
def comm(cluster):
    """One SYNC trainer. Pushes that a test leaves behind are dropped."""
    comm = corf.Communicator(cluster.address, "sync", batches_per_step=1, timeout=PATIENCE)
    comm.start()
    yield comm
    if comm.is_running():
        comm.drop_step()
        comm.stop()
