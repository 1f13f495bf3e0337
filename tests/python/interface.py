"""Lists what programs can rely on, one fact a line: the C ABI, Python's signatures, the flags
and variables, and the routes, metrics and JSON keys of a running job.

Run it to add new facts to the record. It never takes one out: that would be a break.
"""

import dataclasses
import inspect
import json
import re
import subprocess
import sys
import tempfile
import urllib.request

import cffi
from support import ROOT, Cluster, run, wait_until

import corf
import corf.torch

sys.path.insert(0, str(ROOT / "python"))
from declarations import declarations

RECORD = ROOT / "tests" / "samples" / "interface.txt"
HEADERS = (
    "include/corf.h",
    "include/corf_peers.h",
    "include/corf_io.h",
    "include/corf_cuda.h",
)
PROTOCOLS = {
    f"__{name}__"
    for name in ("enter", "exit", "iter", "next", "len", "getitem", "setitem", "delitem")
}
PRODUCT = ("common", "communicator", "coordinator", "server", "tools/run", "python/corf")


def parse_headers():
    ffi = cffi.FFI()
    for header in HEADERS:
        ffi.cdef(declarations((ROOT / header).read_text()))
    return ffi


def structs(ffi):
    types = (ffi.typeof(name) for name in ffi.list_types()[0])
    return [type_ for type_ in types if type_.kind == "struct" and type_.fields is not None]


def can_grow(struct):
    return struct.fields[0][0] == "size"


def c_facts():
    ffi = parse_headers()
    for name, (declared, _) in ffi._parser._declarations.items():
        if name.startswith("function "):
            yield f"c {name.split()[1]}: {declared.get_c_name().replace('(*)', '', 1)}"
    for name, value in ffi._parser._int_constants.items():
        yield f"c {name} = {value}"
    for struct in structs(ffi):
        if not can_grow(struct):
            yield f"c {struct.cname}: {ffi.sizeof(struct)} bytes"
        for name, field in struct.fields:
            if name != "reserved":
                yield f"c {struct.cname}.{name}: {field.type.cname} at {field.offset}"
    for header in HEADERS:
        yield from macro_facts(ffi, (ROOT / header).read_text().replace("\\\n", ""))


def macro_facts(ffi, header):
    """Those that are not plain numbers. An initializer gains a value with each new field."""
    for name, body in re.findall(r"^#define (CORF_\w+) +([^\d\s].*)", header, re.M):
        if not body.startswith("{"):
            yield f"c {name} = {body}"
            continue
        struct = ffi.typeof(name.removesuffix("_INIT").lower())
        values = body.strip("{}").split(",")
        for (field, _), value in zip(struct.fields, values, strict=True):
            if field != "reserved":
                yield f"c {name}.{field} = {value.strip()}"


def signature_facts(name, function):
    """A new parameter with a default, at the end, only adds a fact."""
    required = []
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    for place, given in enumerate(parameters):
        if given.kind in (given.VAR_POSITIONAL, given.VAR_KEYWORD):
            yield f"python {name}({'*' if given.kind == given.VAR_POSITIONAL else '**'})"
        elif given.default is given.empty:
            required.append(given.name + ("=" if given.kind == given.KEYWORD_ONLY else ""))
        else:
            where = "by name" if given.kind == given.KEYWORD_ONLY else f"at {place}"
            yield f"python {name}({given.name}={given.default!r}) {where}"
    yield f"python {name}({', '.join(required)})"


def class_facts(name, class_):
    for base in class_.__mro__[1:-1]:
        if base.__name__ in corf.__all__ or not base.__module__.startswith("corf"):
            yield f"python {name} is a {base.__name__}"
    if dataclasses.is_dataclass(class_):
        yield from (f"python {name}.{field.name}" for field in dataclasses.fields(class_))
    own = [base for base in class_.__mro__ if base.__module__.startswith("corf")]
    for base in own:
        attributes = re.findall(r"\bself\.([a-z]\w*)(?:: [^=\n]+)? = ", inspect.getsource(base))
        yield from (f"python {name}.{attribute}" for attribute in attributes)
    for member in {member for base in own for member in vars(base)}:
        value = inspect.getattr_static(class_, member)
        if member == "__init__" and made_by_users(value):
            yield from signature_facts(name, value)
        elif member.startswith("_") and member not in PROTOCOLS:
            continue
        elif inspect.isfunction(value):
            yield from signature_facts(f"{name}.{member}", value)
        else:
            yield f"python {name}.{member}"
            if isinstance(value, property) and value.fset:
                yield f"python {name}.{member} can be set"


def made_by_users(constructor):
    return inspect.isfunction(constructor) and not re.search(
        r"Session|CData|handle|Training", str(inspect.signature(constructor))
    )


def python_facts():
    for module in (corf, corf.torch):
        for short in module.__all__:
            name, value = f"{module.__name__}.{short}", getattr(module, short)
            yield from (class_facts if inspect.isclass(value) else signature_facts)(name, value)


def help_of(command):
    return subprocess.run([*command, "--help"], capture_output=True, text=True, check=True).stdout


def command_facts():
    commands = [["corf", name] for name in re.findall(r"^  ([a-z]+)  ", help_of(["corf"]), re.M)]
    for command in (["corf-coordinator"], ["corf-server"], *commands):
        for flag, rest in re.findall(r"^  (--[a-z-]+)(.*)", help_of(command), re.M):
            name = f"command {' '.join(command)} {flag}"
            yield name + (" VALUE" if re.match(r" [A-Z]", rest) else "")
            yield from (f"{name} = {value}" for value in re.findall(r"\(default (.+?)\)", rest))
            yield from (f"variable {name}" for name in re.findall(r"\[\$(\w+)\]", rest))


def variable_facts():
    """Those that have no flag."""
    for path in (path for folder in PRODUCT for path in (ROOT / folder).rglob("*")):
        if path.suffix in (".c", ".py"):
            names = re.findall(r'"(CORF_\w*[A-Z])(?<!_INIT)"', path.read_text())
            yield from (f"variable {name}" for name in names)


def json_facts(name, value):
    """A sample's keys and types. Of numbers, JSON has one."""
    if isinstance(value, dict):
        yield f"json {name}: object"
        for key, inner in value.items():
            yield from json_facts(f"{name}.{key}", inner)
    elif isinstance(value, list):
        yield f"json {name}: list"
        for inner in value:
            yield from json_facts(f"{name}[]", inner) if isinstance(inner, dict) else ()
    else:
        kinds = {str: "text", bool: "boolean", int: "number", float: "number"}
        yield f"json {name}: {kinds.get(type(value), 'may be null')}"


def metric_facts(text):
    yield from (
        f"metric {name} is a {kind}" for name, kind in re.findall(r"TYPE (\w+) (\w+)", text)
    )
    for name, labels in re.findall(r"^(\w+){(.*)}", text, re.M):
        yield from (f"metric {name} has {label}" for label in re.findall(r'(\w+)="', labels))


def busy_job_facts(cluster, fetch):
    """Gives the job one of everything, so that its status leaves nothing out."""
    with cluster.communicator(role="client"):
        pass
    with cluster.communicator() as comm, cluster.communicator(role="client"):
        comm.dense_table("dense", 2)
        table = comm.sparse_table("sparse", 2)
        for key in comm.batches(1):
            table.push(key, table.pull(key))
        comm.report_scalar("NAME", 1)
        wait_until(lambda: "NAME" in json.loads(fetch("/history/recent"))["scalars"])
        wait_until(lambda: 'name="NAME"' in fetch("/metrics"))
        yield from metric_facts(fetch("/metrics"))
        yield from json_facts("history", json.loads(fetch("/history/recent")))
        status = run("corf", "status", "--json", "--verify", "--coordinator", cluster.address)
        yield from json_facts("status", json.loads(status))


def job_facts():
    with tempfile.TemporaryDirectory() as folder:
        cluster = Cluster(options=["--http", "127.0.0.1:0"], checkpoints=folder)
        try:
            site = re.findall(r"http://[\d.:]+", cluster.coordinator.stdout.readline())[0]
            browser = urllib.request.build_opener(urllib.request.ProxyHandler({}))

            def fetch(route):
                with browser.open(site + route) as answer:
                    return answer.read().decode()

            yield from busy_job_facts(cluster, fetch)
            server = (ROOT / "coordinator" / "http" / "server.c").read_text()
            yield from (f"route {path}" for path in re.findall(r'{"(/.*?)"', server) if fetch(path))
        finally:
            cluster.close()


def bench_facts():
    figures = run("corf", "bench", "--json", "--rows", "1000", "--rounds", "5", "M")
    return json_facts("bench", json.loads(figures))


def facts():
    kinds = c_facts, python_facts, command_facts, variable_facts, job_facts, bench_facts
    return {fact for kind in kinds for fact in kind()}


def recorded():
    return set(RECORD.read_text().splitlines())


if __name__ == "__main__":
    RECORD.write_text("".join(f"{fact}\n" for fact in sorted(recorded() | facts())))
