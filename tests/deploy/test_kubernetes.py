"""The manifests, without a cluster: a real API server judges them, and their commands are run."""

import re
import socket
import subprocess
from pathlib import Path

import yaml
from hosts import ADDRESSES, DEPLOY, PATIENCE, checksum, need, run, status, until

MANIFESTS = DEPLOY / "kubernetes"


def test_an_api_server_takes_them_as_restricted_pods(start):
    need("etcd", "kube-apiserver", "kubectl", "openssl")
    run("openssl", "genrsa", "-out", "key")
    Path("tokens").write_text("test,test,1,system:masters\n")
    start("etcd", "--unsafe-no-fsync", "--log-level=error")
    start(
        *("kube-apiserver", "--etcd-servers=http://127.0.0.1:2379", "--cert-dir=."),
        *("--advertise-address", ADDRESSES["node1"], "--token-auth-file=tokens"),
        *("--service-account-key-file=key", "--service-account-signing-key-file=key"),
        *("--service-account-issuer=test", "--service-cluster-ip-range=10.75.0.0/24"),
    )
    kubectl = ["kubectl", f"--server=https://{ADDRESSES['node1']}:6443", "--token=test"]
    kubectl += ["--kubeconfig=/dev/null", "--cache-dir=.", "--certificate-authority=apiserver.crt"]
    label = [*kubectl, "label", "namespace/default", "pod-security.kubernetes.io/warn=restricted"]
    until(lambda: subprocess.run(label, check=False).returncode == 0)
    created = run(*kubectl, "apply", "--validate=strict", "--warnings-as-errors", "-f", MANIFESTS)
    assert created.count(" created") == len(load_all()) == 8


def load_all():
    files = sorted(MANIFESTS.glob("*.yaml"))
    return [thing for file in files for thing in yaml.safe_load_all(file.read_text())]


def find(kind, name):
    return next(x for x in load_all() if (x["kind"], x["metadata"]["name"]) == (kind, name))


class Pod:
    """Does the kubelet's part. Volumes are folders, whose paths take the place of the mounts'."""

    def __init__(self, start, kind, name, index, host):
        spec = find(kind, name)["spec"]["template"]["spec"]
        (self.container,) = spec["containers"]
        self.name, self.host = f"{name}-{index}", host
        shared = {volume["name"] for volume in spec["volumes"] if "emptyDir" not in volume}
        self.mounts = {
            mount["mountPath"]: Path(
                "volumes", "" if mount["name"] in shared else self.name, mount["name"]
            ).resolve()
            for mount in self.container["volumeMounts"]
        }
        fields = {
            "metadata.name": self.name,
            "status.podIP": ADDRESSES[host],
            "metadata.annotations['batch.kubernetes.io/job-completion-index']": str(index),
        }
        self.env = {}
        shared_env = find("ConfigMap", self.container["envFrom"][0]["configMapRef"]["name"])
        self.env = {key: self.expand(value) for key, value in shared_env["data"].items()}
        for one in self.container.get("env", []):
            self.env[one["name"]] = (
                one.get("value") or fields[one["valueFrom"]["fieldRef"]["fieldPath"]]
            )
        self.start = start
        self.process = self.execute(self.container["command"])

    def expand(self, text):
        for mount, folder in self.mounts.items():
            text = text.replace(mount, str(folder))
        return re.sub(r"\$\((\w+)\)", lambda found: self.env[found[1]], text)

    def execute(self, command):
        words = map(self.expand, command)
        return self.start("on", self.host, *words, env=self.env, stdout=subprocess.PIPE)

    def passes(self, probe):
        if "exec" in probe:
            return self.execute(probe["exec"]["command"]).wait(PATIENCE) == 0
        with socket.socket() as link:
            return link.connect_ex((ADDRESSES[self.host], probe["tcpSocket"]["port"])) == 0

    def is_well(self):
        probes = [value for key, value in self.container.items() if key.endswith("Probe")]
        return probes and all(map(self.passes, probes))

    def terminate(self):
        self.process.terminate()
        assert self.process.wait(PATIENCE) == 0


def point_service_at(host):
    lines = Path("/etc/hosts").read_text().splitlines()
    others = [line for line in lines if "corf-coordinator" not in line]
    Path("/etc/hosts").write_text("\n".join([*others, f"{ADDRESSES[host]} corf-coordinator\n"]))


def test_their_job_outlives_a_server_and_a_coordinator_that_moves(start):
    Path("volumes/secret").mkdir(parents=True)
    run("corf", "secret", "volumes/secret/secret")
    job = ["--coordinator", "corf-coordinator:7400", "--secret-file", "volumes/secret/secret"]
    servers = [Pod(start, "StatefulSet", "corf-server", i, f"node{3 + i}") for i in range(3)]
    trainers = [Pod(start, "Job", "corf-trainer", i, f"node{3 + i}") for i in range(2)]
    coordinator = Pod(start, "StatefulSet", "corf-coordinator", 0, "node1")
    point_service_at("node1")
    until(lambda: all(pod.is_well() for pod in [coordinator, *servers]))
    until(lambda: status(*job).get("global_step"))

    servers[0].terminate()
    departed = {gone["name"]: gone["cause"] for gone in status(*job)["departed"]}
    assert departed == {"corf-server-0": "drained"}
    coordinator.terminate()
    assert not coordinator.is_well()
    assert all(pod.process.poll() is None for pod in trainers)
    Pod(start, "StatefulSet", "corf-coordinator", 0, "node2")
    point_service_at("node2")

    output = "".join(pod.process.communicate(timeout=PATIENCE)[0] for pod in trainers)
    assert [pod.process.returncode for pod in trainers] == [0, 0]
    assert status(*job)["rollbacks"] == 0
    assert checksum(output) == checksum(run("corf", "run", "--", *trainers[0].container["command"]))
