#!/usr/bin/env python3
"""Fails if a top-level module of any crate in a workspace imports its way back to itself.

A path counts wherever it stands: in a `use`, in code, in an attribute or in a macro. A name that
the crate's root re-exports counts as the module that it comes from. Comments and tests do not count.
"""

import argparse
import json
import re
import subprocess
import sys
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

import tree_sitter_rust
from tree_sitter import Language, Node, Parser

PARSER = Parser(Language(tree_sitter_rust.language()))
NOT_CODE = {"line_comment", "block_comment", "string_literal", "raw_string_literal", "visibility_modifier"}
TEST_ONLY = re.compile(r"#!?\[(test|cfg\((doc)?test\)|cfg\(all\((.*,)?(doc)?test(,.*)?\)\))\]")

Segments = tuple[str, ...]
# For each top-level module or item, those that it names, each with one place where it does.
Graph = dict[str, dict[str, str]]


@dataclass
class Reference:
    """A path as written. A glob ends in `*`, and a macro's name in `!`."""

    path: Segments
    alias: str
    place: str


@dataclass
class Module:
    path: Segments
    children: dict[str, "Module"] = field(default_factory=dict)
    imports: list[Reference] = field(default_factory=list)
    # By the name of the item that makes them.
    references: dict[str, list[Reference]] = field(default_factory=lambda: defaultdict(list))
    defined: set[str] = field(default_factory=set)
    # Macros that other modules can call with no import.
    macros: set[str] = field(default_factory=set)

    def descendants(self) -> Iterator["Module"]:
        yield self
        for child in self.children.values():
            yield from child.descendants()


def text(node: Node | None) -> str:
    return "".join(node.text.decode().split()) if node and node.text else ""


def children_outside_tests(node: Node) -> Iterator[tuple[Node, list[Node]]]:
    """Each child, with the attributes before it."""
    attributes: list[Node] = []
    for child in node.children:
        if child.type == "inner_attribute_item" and TEST_ONLY.fullmatch(text(child)):
            return
        if child.type == "attribute_item":
            attributes.append(child)
        elif child.type not in NOT_CODE:
            if not any(TEST_ONLY.fullmatch(text(attribute)) for attribute in attributes):
                yield child, attributes
            attributes = []


def tokens(node: Node) -> Iterator[Node]:
    if not node.children:
        yield node
    for child, attributes in children_outside_tests(node):
        for part in *attributes, child:
            yield from tokens(part)


def read_paths(words: deque[str], path: Segments = ()) -> Iterator[tuple[Segments, str]]:
    """Takes one path or `use` tree off `words`, and yields each path in it with the name that it binds."""
    word = words.popleft()
    if word == "{":
        while words and words[0] != "}":
            yield from read_paths(words, path)
            if words and words[0] == ",":
                words.popleft()
        if words:
            words.popleft()
        return
    if word != "self" or not path:
        path = (*path, word.removeprefix("$") if word == "$crate" else word)
    following = words[0] if len(words) > 1 else ""
    if following == "::":
        words.popleft()
        yield from read_paths(words, path)
    elif following == "as":
        words.popleft()
        yield path, words[0]
    else:
        yield ((*path[:-1], f"{word}!") if following == "!" else path), path[-1]


def references_in(nodes: list[Node], file: Path) -> Iterator[Reference]:
    # A macro's body is not parsed, so paths are read from tokens everywhere.
    leaves = [leaf for node in nodes for leaf in tokens(node)]
    words = deque(text(leaf) for leaf in leaves)
    while words:
        if not words[0].removeprefix("$").isidentifier():
            words.popleft()
            continue
        place = f"{file}:{leaves[-len(words)].start_point.row + 1}"
        for path, alias in read_paths(words):
            yield Reference(path, alias, place)


def read_module(path: Segments, body: Node, file: Path, folder: Path) -> Module:
    """`folder` holds the files of the module's children."""
    module = Module(path)
    for item, attributes in children_outside_tests(body):
        name = text(item.child_by_field_name("name"))
        if item.type == "mod_item":
            child = read_child((*path, name), item, file, folder)
            # Alternatives under `cfg` may share a name.
            while name in module.children:
                name += "'"
            module.children[name] = child
            if "#[macro_use]" in map(text, attributes):
                child.macros |= {name for inner in child.descendants() for name in inner.defined if "!" in name}
        elif item.type == "use_declaration":
            module.imports += [found for found in references_in([item], file) if found.path != ("use",)]
        else:
            if item.type == "macro_definition":
                name += "!"
                if "#[macro_export]" in map(text, attributes):
                    module.macros.add(name)
            module.defined.add(name)
            owner = name or text(item.child_by_field_name("type")).partition("<")[0]
            module.references[owner] += references_in([*attributes, item], file)
    return module


def read_child(path: Segments, item: Node, file: Path, folder: Path) -> Module:
    folder /= path[-1]
    if body := item.child_by_field_name("body"):
        return read_module(path, body, file, folder)
    file = folder / "mod.rs" if (folder / "mod.rs").exists() else folder.with_suffix(".rs")
    return read_module(path, PARSER.parse(file.read_bytes()).root_node, file, folder)


class Crate:
    def __init__(self, file: Path) -> None:
        self.root = read_module((), PARSER.parse(file.read_bytes()).root_node, file, file.parent)
        self.modules = {module.path: module for module in self.root.descendants()}

    def absolute(self, module: Module, path: Segments) -> Segments:
        """The path from the crate's root, if it stays in the crate."""
        if path[0] == "crate":
            return path[1:]
        start = module.path
        while path and path[0] in ("self", "super"):
            start = start[:-1] if path[0] == "super" else start
            path = path[1:]
        return (*start, *path)

    def globbed(self, module: Module) -> list[Module]:
        """`module`, and every module whose names reach it through globs."""
        found = [module]
        for current in found:
            globs = [glob.path[:-1] for glob in current.imports if glob.path[-1] == "*"]
            sources = [self.modules.get(self.absolute(current, glob)) for glob in globs]
            found += [source for source in sources if source and all(source is not other for other in found)]
        return found

    def origins(self, name: str, followed: frozenset[str] = frozenset()) -> set[str]:
        """The top-level modules or items that a name in the crate's root stands for."""
        found = {name} if name in self.root.children or name in self.root.defined else set()
        found |= {module.path[0] for module in self.modules.values() if module.path and name in module.macros}
        for binding in self.root.imports:
            target = self.absolute(self.root, binding.path)
            if binding.alias == name.removesuffix("!") and target and name not in followed:
                found |= self.origins(target[0], followed | {name})
        if found:
            return found
        for module in self.globbed(self.root)[1:]:
            if name in {*module.defined, *module.children, *(binding.alias for binding in module.imports)}:
                found.add(module.path[0])
        return found

    def targets(self, module: Module, reference: Reference) -> set[str]:
        path = self.absolute(module, reference.path)
        first = reference.path[0]
        if first in ("crate", "super", "self") or module is self.root:
            return self.origins(path[0]) if path else set()
        if first in module.defined or first in module.children:
            return set()
        for binding in module.imports:
            if binding.alias == first.removesuffix("!"):
                names_root = not self.absolute(module, binding.path)
                return self.origins(reference.path[1]) if names_root and reference.path[1:] else set()
        if first.endswith("!"):
            own = self.modules[module.path[:1]].descendants()
            return set() if any(first in other.defined for other in own) else self.origins(first)
        sees_root = any(other is self.root for other in self.globbed(module))
        return self.origins(first) if sees_root else set()

    def graph(self) -> Graph:
        graph: Graph = defaultdict(dict)
        for module in self.root.descendants():
            # The root's imports are followed from wherever they are used.
            groups = [("", module.imports), *module.references.items()] if module.path else module.references.items()
            for item, references in groups:
                source = module.path[0] if module.path else item
                for reference in references:
                    for target in self.targets(module, reference) - {source}:
                        graph[source].setdefault(target, f"{reference.place}: {'::'.join(reference.path)}")
        return graph


def shortest_cycle(graph: Graph, start: str) -> list[str] | None:
    routes = deque([[start]])
    seen = set()
    while routes:
        route = routes.popleft()
        for target in sorted(graph.get(route[-1], ())):
            if target == start:
                return [*route, start]
            if target not in seen:
                seen.add(target)
                routes.append([*route, target])
    return None


def cycles(file: Path) -> dict[str, list[str]]:
    """For each module on a cycle in the crate whose root is `file`, the steps of its shortest one."""
    crate = Crate(file)
    graph = crate.graph()
    return {
        name: [f"{source} -> {target} at {graph[source][target]}" for source, target in pairwise(cycle)]
        for name in sorted(crate.root.children)
        if (cycle := shortest_cycle(graph, name))
    }


def crate_roots(workspace: Path) -> Iterator[tuple[str, Path]]:
    command = ["cargo", "metadata", "--no-deps", "--format-version", "1"]
    for package in json.loads(subprocess.check_output(command, cwd=workspace))["packages"]:
        for target in package["targets"]:
            if not {"test", "bench", "example", "custom-build"} & set(target["kind"]):
                yield package["name"], Path(target["src_path"])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workspace", type=Path, nargs="?", default=Path(__file__).parent.parent)
    status = 0
    for package, file in crate_roots(parser.parse_args().workspace):
        found = cycles(file)
        print(f"{package}: {len(found)} modules on a cycle" if found else f"{package}: no cycle")
        for name, steps in found.items():
            print(f"  {name}", *steps, sep="\n    ")
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
