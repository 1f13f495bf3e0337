#!/usr/bin/env python3
"""The manual's links resolve, every page that a source file names exists, and so does every path
and function that the pages about the code name."""

import os
import re
import tempfile
import unittest
from pathlib import Path

ROOT = Path(os.environ.get("CORF_SOURCE_DIR") or Path(__file__).parents[2])
TOP_PAGES = ("README.md", "CHANGELOG.md", "CONTRIBUTING.md")
CODE_BLOCK = re.compile(r"^```.*?^```", re.DOTALL | re.MULTILINE)
RELATIVE_LINK = re.compile(r"\]\((?!\w+:)([^#)\s]*)#?([^)\s]*)\)")
PAGE_NAME = re.compile(rb"\bdocs/[\w-]+\.md\b")

CODE_PAGES = ("docs/design.md", "CONTRIBUTING.md")
CODE_SPAN = re.compile(r"`([^`]+)`")
# A word with a slash or a source file's extension. It is read from the root of the repository.
PATH = re.compile(r"[\w.*-]*/[\w./*-]*|[\w*-]+\.(?:[ch]|py|proto|mk|am|ac|md|sh|txt)")
PLACEHOLDER = re.compile(r"\b(?:NAME|NN|HOST)\b")
FUNCTION = re.compile(r"(\w+)\(\)")
# A definition or a prototype begins at the margin, and a call or a comment does not.
DEFINITION = re.compile(r"^(?:#define |\w[\w *]*[ *])(\w+)\(", re.MULTILINE)


def prose_of(page):
    return CODE_BLOCK.sub("", page.read_text(encoding="utf-8"))


def anchors_of(page):
    """The anchors that GitHub gives to the page's headings."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(root):
    pages = [root / name for name in TOP_PAGES] + sorted(root.glob("docs/*.md"))
    for page in filter(Path.exists, pages):
        for path, anchor in RELATIVE_LINK.findall(prose_of(page)):
            target = page.parent / path if path else page
            if not target.exists():
                yield f"{page.name} links to {path}, which does not exist"
            elif anchor and anchor not in anchors_of(target):
                yield f"{page.name} links to #{anchor}, which is no heading of {target.name}"


def is_source_folder(folder, root):
    """Build folders, virtual environments and caches may hold stale or foreign text."""
    if folder == root / "build" or (folder.name.startswith(".") and folder.name != ".ci"):
        return False
    is_generated = any((folder / name).exists() for name in ("config.status", "pyvenv.cfg"))
    return not is_generated and folder.name not in ("__pycache__", "autom4te.cache")


def source_files(root):
    for parent, folders, names in os.walk(root):
        folders[:] = [name for name in folders if is_source_folder(Path(parent, name), root)]
        # Automake's files repeat the makefiles' lines, and can lag behind them.
        paths = (Path(parent, name) for name in names if name not in ("Makefile", "Makefile.in"))
        yield from filter(Path.is_file, paths)


def missing_pages(root):
    for path in source_files(root):
        for page in {name.decode() for name in PAGE_NAME.findall(path.read_bytes())}:
            if not (root / page).exists():
                yield f"{path.relative_to(root)} names {page}, which does not exist"


def product_functions(root):
    """The functions and macros of the C code, apart from the tests, benchmarks and examples."""
    return {
        name
        for path in source_files(root)
        if path.suffix in (".c", ".h")
        and path.relative_to(root).parts[0] not in ("bench", "examples", "tests")
        for name in DEFINITION.findall(path.read_text(encoding="utf-8"))
    }


def is_missing_path(word, root):
    if not PATH.fullmatch(word) or not re.search(r"\w", word):
        return False
    if word.startswith("build/") or PLACEHOLDER.search(word):
        return False
    return not any(root.glob(word))


def missing_code(root, pages):
    functions = product_functions(root)
    for page in pages:
        for span in CODE_SPAN.findall(prose_of(root / page)):
            if is_missing_path(span, root):
                yield f"{page} names the path {span}, which does not exist"
            for name in set(FUNCTION.findall(span)) - functions:
                yield f"{page} names the function {name}(), which does not exist"


class Manual(unittest.TestCase):
    def test_every_link_resolves(self):
        assert (ROOT / "docs").is_dir()
        faults = list(broken_links(ROOT))
        assert not faults, "\n".join(faults)

    def test_every_page_that_is_named_exists(self):
        faults = list(missing_pages(ROOT))
        assert not faults, "\n".join(faults)

    def test_every_path_and_function_that_is_named_exists(self):
        faults = list(missing_code(ROOT, CODE_PAGES))
        assert not faults, "\n".join(faults)

    def test_missing_paths_and_functions_are_found(self):
        with tempfile.TemporaryDirectory() as folder:
            root = Path(folder)
            (root / "a").mkdir()
            (root / "a/b.c").write_text("/* old() */\nstatic int *f(void)\n{\n    return g();\n}\n")
            (root / "good.md").write_text("`a/` `a/b.c` `a/*.c` `a/NAME.c` `build/a` `f()` `/`\n")
            (root / "bad.md").write_text("`b/` `a/c.c` `a/*.h` `b.c` `g()` `old()`\n")
            assert not list(missing_code(root, ["good.md"]))
            assert len(list(missing_code(root, ["bad.md"]))) == 6

    def test_each_kind_of_fault_is_found(self):
        with tempfile.TemporaryDirectory() as folder:
            root = Path(folder)
            docs = root / "docs"
            docs.mkdir()
            (docs / "a.md").write_text("# A `b`\n[1](#a-b) [2](a.md#c) [3](b.md) [4](http://a)\n")
            (root / "a.c").write_text(f"See {docs / 'a.md'} and {docs / 'b.md'}.\n")
            assert len(list(broken_links(root))) == 2
            assert len(list(missing_pages(root))) == 1


if __name__ == "__main__":
    unittest.main()
