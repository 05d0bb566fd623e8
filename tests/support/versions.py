"""Scripted jobs whose reports have what versions are told apart by, and a broker with a team's keys."""

import json

from kiln_client import Client
from support.cluster import write_model


def result(content, graph="g", size=100, measure="rel_l2", **fields):
    """A script that verifies a model of this content, with a report as this Kiln writes them."""
    fields = {
        "verifier": 2,
        "versions": {"kiln": "0"},
        "precision": "int8",
        "budget": 0.05,
        "error": 0.0125,
        "outputs": [{"name": "y", "measure": measure}],
        "latency": {"speedup": 3.72, "stock_speedup": 0.99, "noisy": True},
        "size": {"source_bytes": size, "converted_bytes": 107},
    } | fields
    extra = json.dumps({key: value for key, value in fields.items() if value is not None})[1:-1]
    hashes = json.dumps({"source": "5e" * 32} | ({"graph": graph} if graph else {}))[1:-1]
    again = f"""more_hashes="$more_hashes"', {hashes}'; report verified "${{hash%% *}}" """
    return f"extra=', {extra}'; succeed {content}; {again}"


def add(cluster, script, name="net", weights="first", client=None, **options):
    """Runs a job to its end, on the source model that goes by the word `weights`."""
    model = cluster.folder / "sources" / f"{weights}.onnx"
    if not model.exists():
        write_model(model, padding_bytes=16)
    job = (client or cluster.client).submit(model, cluster.script(script), name=name, **options)
    view = job.status()
    while view["state"] in ("queued", "running"):
        view, _ = job.connection.call("job", job=job.id, revision=view["revision"])
    return job


class Team:
    """Ann and Bo are clients, and Op is an operator. The list names Ann and Op, but not Bo."""

    def __init__(self, cluster, *flags):
        self.cluster, folder = cluster, cluster.folder
        for name in ("broker", "worker", "ann", "bo", "op"):
            cluster.kiln("keygen", name)
        lines = {name: (folder / f"{name}.pub").read_text().strip() for name in ("ann", "bo", "op")}
        self.keys = {name: line.split()[1] for name, line in lines.items()}
        (folder / "clients.pub").write_text(f"{lines['ann']} Ann <b>\n{lines['bo']}\n")
        (folder / "operators.pub").write_text(f"{lines['op']} Op\n")
        lists = ("--clients", "clients.pub", "--workers", "worker.pub", "--operators", "operators.pub")
        self.op = cluster.serve("--key", "broker.key", *lists, *flags, keys=self.paths("op"))
        self.ann, self.bo = (Client(cluster.endpoint, *self.paths(name)) for name in ("ann", "bo"))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.ann.close()
        self.bo.close()

    def paths(self, name):
        return self.cluster.folder / f"{name}.key", self.cluster.folder / "broker.pub"

    def flags(self, name):
        return "--key", f"{name}.key", "--broker-key", "broker.pub"

    def kiln(self, name, *arguments, **options):
        return self.cluster.kiln(*arguments, *self.flags(name), **options)

    def start_worker(self):
        return self.cluster.start_worker(*self.flags("worker"))
