"""The recipes, each under its real launcher on two hosts. All must train the same bits."""

import re
import subprocess
from pathlib import Path

import pytest
from hosts import DEPLOY, PATIENCE, checksum, need, run, status, until

TRAIN = ["corf-example-ctr", "--mode", "sync", "--samples", "20000"]
TOGETHER = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}

SLURM_CONF = """
ClusterName=test
SlurmctldHost=node1
SlurmUser=root
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SlurmdParameters=config_overrides
StateSaveLocation={folder}
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n.pid
NodeName=node[1-2] CPUs=2
PartitionName=all Nodes=ALL Default=YES
"""


@pytest.fixture(scope="module")
def expected():
    return checksum(run("corf", "run", "--", *TRAIN))


def finish(process, exit_status=0):
    output = process.communicate(timeout=PATIENCE)[0]
    print(output)
    assert process.returncode == exit_status
    return output


def assert_spanned_both_hosts(output, expected):
    assert checksum(output) == expected
    trainers = re.findall(r"(trainer-\d) joined: process \d+ on (node\d)", output)
    assert sorted(trainers) == [(f"trainer-{i}", f"node{1 + i // 2}") for i in range(4)]
    assert sorted(re.findall(r"serving on (node\d)", output)) == ["node1", "node2"]


def torchrun(start, *command):
    shape = {"MASTER_ADDR": "node1", "NODES": "2", "TRAINERS_PER_NODE": "2"}
    return [
        start(
            *("on", f"node{rank + 1}", DEPLOY / "torchrun.sh", "--no-python", *command),
            env=shape | {"NODE_RANK": str(rank)},
            **TOGETHER,
        )
        for rank in range(2)
    ]


def test_torchrun(start, secret, expected):
    need("torchrun")
    assert_spanned_both_hosts("".join(map(finish, torchrun(start, *TRAIN))), expected)


def test_torchrun_ends_the_daemons_when_the_trainers_fail(start, secret):
    need("torchrun")
    for node in torchrun(start, *TRAIN, "--lr", "none"):
        finish(node, 1)


def test_torchrun_alone_tells_the_trainers_where_to_meet(start, expected):
    need("torchrun")
    start("corf-coordinator", "--trainers", "2")
    start("corf-server", "--coordinator", "localhost:7400")
    launch = ["torchrun", "--nproc-per-node", "2", "--master-addr", "localhost", "--no-python"]
    assert checksum(run(*launch, "--master-port", "29501", *TRAIN)) == expected


def mpirun(start, *command):
    settings = {
        "HOSTS": "node1,node2",
        "TRAINERS_PER_HOST": "2",
        "OMPI_MCA_plm_rsh_agent": "rsh",
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    }
    return start(DEPLOY / "mpirun.sh", *command, env=settings, **TOGETHER)


def test_mpirun(start, secret, expected):
    need("mpirun")
    assert_spanned_both_hosts(finish(mpirun(start, *TRAIN)), expected)


def test_mpirun_ends_the_daemons_when_the_trainers_fail(start, secret):
    need("mpirun")
    finish(mpirun(start, *TRAIN, "--lr", "none"), 2)


@pytest.fixture
def sbatch(start, tmp_path, monkeypatch):
    need("slurmctld", "slurmd", "sbatch")
    (tmp_path / "slurm.conf").write_text(SLURM_CONF.format(folder=tmp_path))
    # Left unused. Otherwise slurmd looks for the machine's cgroups, which are not ours to change.
    (tmp_path / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
    monkeypatch.setenv("SLURM_CONF", str(tmp_path / "slurm.conf"))
    start("slurmctld", "-D")
    for node in ("node1", "node2"):
        start("on", node, "slurmd", "-D")
    until(lambda: run("sinfo", "--noheader", "--format", "%D %t").strip() == "2 idle")
    shape = ["--wait", "--nodes", "2", "--ntasks-per-node", "2", "--output", "output"]
    return lambda *command: start("sbatch", *shape, DEPLOY / "slurm.sbatch", *command, **TOGETHER)


def test_slurm(sbatch, expected):
    job = sbatch(*TRAIN)
    job.wait(PATIENCE)
    output = Path("output").read_text()
    assert job.returncode == 0, output
    assert_spanned_both_hosts(output, expected)
    assert not list(Path().glob("corf-*"))


def test_slurm_saves_a_job_whose_time_is_nearly_up(sbatch, monkeypatch):
    monkeypatch.setenv("CHECKPOINTS", str(Path("checkpoints").resolve()))
    longer = [*TRAIN, "--epochs", "8"]
    job = sbatch(*longer)
    own = ["--coordinator", "file:corf-1/address", "--secret-file", "corf-1/secret"]
    until(lambda: status(*own).get("global_step"))
    run("scancel", "--batch", "--signal", "USR1", "1")
    finish(job, 1)
    finish(sbatch(*longer))
    output = Path("output").read_text()
    assert re.search(r"resuming at step [1-9]", output), output
    assert checksum(output) == checksum(run("corf", "run", "--", *longer))
