#!/usr/bin/env python3
"""layering.py SOURCE BUILD [COMPONENT]...: prints what breaks the order of dependence.

A module is a C file and the header of the same name. The file `layers` of each component lists its
folders, lowest first. A module may include and call those of its own folder and of lower ones, but
never in a cycle. Includes are read from the source, and calls from the objects of a build.
"""

import graphlib
import itertools
import re
import subprocess
import sys
from collections import Counter, defaultdict
from pathlib import Path

# What each may use beside itself and the public headers in include/.
USES = {
    "common": [],
    "kvstore": ["common"],
    "server": ["common", "kvstore"],
    "coordinator": ["common"],
    "communicator": ["common", "kvstore"],
    "tools": ["common", "kvstore", "bench/command"],
    "bench": ["common"],
    "examples": [],
}
# These two are single programs in one folder.
FLAT = ("bench", "examples")

# What libcorf and libcorf-io link must not need a daemon's libraries, nor the store a socket.
DAEMON_HEADERS = r"rocksdb/|microhttpd\.h"
FORBIDDEN = {
    "common": DAEMON_HEADERS,
    "communicator": DAEMON_HEADERS,
    "tools/io": DAEMON_HEADERS + "|kvstore/",
    "kvstore": r"zmq\.h|sys/socket\.h|netinet/|netdb\.h",
}
MOST_C_FILES = 20


def sources_of(root, component):
    paths = (root / component).rglob("*")
    suffixes = (".c", ".h", ".cu", ".cuh")
    return sorted(
        path.relative_to(root)
        for path in paths
        if path.suffix in suffixes and ".pb-c" not in path.name
    )


def includes_of(path):
    return re.findall(r'(?m)^\s*#\s*include\s*["<]([^">]+)', path.read_text())


def module_of(path):
    return Path(path).parent / Path(path).name.split(".")[0]


def is_under(path, folders):
    return any(Path(path).is_relative_to(folder) for folder in folders)


def check_includes(root, component, source):
    forbidden = [pattern for folder, pattern in FORBIDDEN.items() if is_under(source, [folder])]
    for header in includes_of(root / source):
        is_ours = is_under(header, [*USES, "tests"])
        is_sibling = component != "examples" and (root / source.parent / header).is_file()
        if re.search(r"(^|/)\.\.?/", header) or is_sibling:
            yield f"{source}: write {header} from the root of the tree"
        elif (is_ours and not is_under(header, [component, *USES[component]])) or any(
            re.match(pattern, header) for pattern in forbidden
        ):
            yield f"{source}: may not include {header}"


def symbols_of(build, source):
    """The functions and the data that a C file defines, and the names that it needs."""
    folder = build / source.parent
    names = (f"{source.stem}.o", f"*-{source.stem}.o")
    objects = [path for at in (folder, folder / ".libs") for n in names for path in at.glob(n)]
    kinds = defaultdict(set)
    if objects:
        newest = max(objects, key=lambda path: path.stat().st_mtime)
        for line in subprocess.check_output(["nm", "-gP", newest], text=True).splitlines():
            name, kind = line.split()[:2]
            kinds[kind if kind in "TU" else "D"].add(name)
    return kinds["T"] - {"main"}, kinds["D"], kinds["U"]


def check_header(root, source, functions):
    headers = [root / source.with_suffix(".h"), *(root / "include").glob("*.h")]
    declared = set(re.findall(r"\w+", "".join(h.read_text() for h in headers if h.exists())))
    if strays := sorted(functions - declared):
        yield f"{source}: its own header must declare {', '.join(strays)}"


def check_order(component, layers, uses):
    rank = {Path(component, folder): number for number, folder in enumerate(layers)}
    for folder in sorted({module.parent for module in uses} - rank.keys()):
        yield f"{folder}: is not in {component}/layers"
    for module, used in uses.items():
        for other, reason in used.items():
            if rank.get(other.parent, -1) > rank.get(module.parent, len(rank)):
                yield f"{module}: uses {other} ({reason}), which is in a higher layer"
    try:
        graphlib.TopologicalSorter(uses).prepare()
    except graphlib.CycleError as error:
        cycle = error.args[1][::-1]
        steps = (f"{a} uses {b} ({uses[a][b]})" for a, b in itertools.pairwise(cycle))
        yield f"{component}: has a cycle: {'; '.join(steps)}"


def check_modules(root, build, component, sources):
    symbols = {source: symbols_of(build, source) for source in sources if source.suffix == ".c"}
    owners = {name: source for source, own in symbols.items() for name in own[0] | own[1]}
    uses = {module_of(source): {} for source in sources}
    for source in sources:
        functions, _, needed = symbols.get(source, (set(), set(), set()))
        yield from check_header(root, source, functions)
        reasons = {owners[name]: name for name in sorted(needed & owners.keys())}
        headers = [h for h in includes_of(root / source) if is_under(h, [component])]
        for path, reason in (reasons | dict.fromkeys(headers, "an include")).items():
            if module_of(path) != module_of(source):
                uses[module_of(source)].setdefault(module_of(path), reason)
    lines = (root / component / "layers").read_text().splitlines()
    yield from check_order(component, [line.split()[0] for line in lines if line.strip()], uses)


def check(root, build, components=USES):
    for component in components:
        sources = sources_of(root, component)
        for folder, count in Counter(s.parent for s in sources if s.suffix == ".c").items():
            if count > MOST_C_FILES:
                yield f"{folder}: has {count} C files; split it"
        for source in sources:
            yield from check_includes(root, component, source)
        if sources and component not in FLAT:
            yield from check_modules(root, build, component, sources)


if __name__ == "__main__":
    faults = list(check(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:] or USES))
    sys.exit("\n".join(faults) or 0)
