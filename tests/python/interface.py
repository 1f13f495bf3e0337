"""Lists what programs can rely on, one fact a line: the C ABI, Python's signatures and the flags.

Run it to add new facts to the record. It never takes one out: that would be a break.
"""

import dataclasses
import inspect
import re
import subprocess
import sys

import cffi
from support import ROOT

import corf
import corf.torch

sys.path.insert(0, str(ROOT / "python"))
from declarations import declarations

RECORD = ROOT / "tests" / "samples" / "interface.txt"
HEADERS = (
    "communicator/corf.h",
    "communicator/corf_peers.h",
    "tools/io/corf_io.h",
    "communicator/cuda/corf_cuda.h",
)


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
        for name in re.findall(r"^#define (CORF_\w+) \D", (ROOT / header).read_text(), re.M):
            yield f"c {name}"


def signature_facts(name, function):
    """A new parameter with a default, at the end, only adds a fact."""
    required = []
    for place, given in enumerate(inspect.signature(function).parameters.values()):
        if given.name == "self":
            continue
        if given.kind in (given.VAR_POSITIONAL, given.VAR_KEYWORD):
            yield f"python {name}({'*' if given.kind == given.VAR_POSITIONAL else '**'})"
        elif given.default is given.empty:
            required.append(given.name)
        else:
            where = "by name" if given.kind == given.KEYWORD_ONLY else f"at {place}"
            yield f"python {name}({given.name}={given.default!r}) {where}"
    yield f"python {name}({', '.join(required)})"


def class_facts(name, class_):
    for base in class_.__mro__[1:-1]:
        if not base.__name__.startswith("_"):
            yield f"python {name} is a {base.__name__}"
    if dataclasses.is_dataclass(class_):
        yield from (f"python {name}.{field.name}" for field in dataclasses.fields(class_))
    own = (base for base in class_.__mro__ if base.__module__.startswith("corf"))
    for member in {member for base in own for member in vars(base)}:
        value = inspect.getattr_static(class_, member)
        if member == "__init__" and made_by_users(value):
            yield from signature_facts(name, value)
        elif inspect.isfunction(value) and not member.startswith("_"):
            yield from signature_facts(f"{name}.{member}", value)
        elif not member.startswith("_"):
            yield f"python {name}.{member}"


def made_by_users(constructor):
    return inspect.isfunction(constructor) and not re.search(
        r"Session|CData|handle|make_table", str(inspect.signature(constructor))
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
            yield f"command {' '.join(command)} {flag}"
            yield from (f"variable {name}" for name in re.findall(r"\[\$(\w+)\]", rest))


def facts():
    return {*c_facts(), *python_facts(), *command_facts()}


def recorded():
    return set(RECORD.read_text().splitlines())


if __name__ == "__main__":
    RECORD.write_text("".join(f"{fact}\n" for fact in sorted(recorded() | facts())))
