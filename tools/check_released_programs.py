#!/usr/bin/env python3
"""Fails unless the programs that a release documents still compile against the working tree.

They are the Rust blocks of its README and docs, of which those not marked `no_run` also run, and its examples.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def git(*arguments: str) -> str:
    return subprocess.check_output(["git", *arguments], cwd=ROOT, text=True)


def build_libraries() -> dict[str, list[Path]]:
    """The files of each library. With `--examples`, Cargo reuses what `cargo test` has built."""
    command = ["cargo", "build", "--locked", "--examples", "--message-format", "json-render-diagnostics"]
    messages = map(json.loads, subprocess.check_output(command, cwd=ROOT).splitlines())
    return {
        message["target"]["name"]: list(map(Path, message["filenames"]))
        for message in messages
        if message["reason"] == "compiler-artifact" and message["target"]["kind"] == ["lib"]
    }


def link_options(libraries: dict[str, list[Path]], crates: list[str]) -> list[str]:
    folders = {file.parent for files in libraries.values() for file in files}
    externs = [f"--extern={crate}={file}" for crate in crates for file in libraries[crate] if file.suffix == ".rlib"]
    return [*externs, *(f"-Ldependency={folder}" for folder in sorted(folders))]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("revision", help="the release's commit or tag")
    revision = parser.parse_args().revision
    names = git("ls-tree", "-r", "--name-only", revision, "README.md", "docs", "examples").splitlines()
    sources = {name: git("show", f"{revision}:{name}") for name in names if name.endswith((".md", ".rs"))}
    pages = [name for name, source in sources.items() if name.endswith(".md") and "```rust" in source]
    examples = [name for name in sources if name.endswith(".rs")]
    if not pages or not examples:
        parser.error(f"{revision} lacks Rust blocks or examples")

    edition = tomllib.loads(git("show", f"{revision}:Cargo.toml"))["workspace"]["package"]["edition"]
    libraries = build_libraries()
    rustdoc = ["rustdoc", "--test", "--test-args=--quiet", *link_options(libraries, ["runecoral"])]
    rustc = ["rustc", "--emit=metadata", *link_options(libraries, ["runecoral", "env_logger", "log"])]
    failed = []
    with tempfile.TemporaryDirectory() as folder:
        for name in pages + examples:
            file = Path(folder, name)
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(sources[name])
            command = rustdoc if name in pages else [*rustc, f"--out-dir={folder}"]
            # From the repository, so that rustup picks the toolchain that built the libraries.
            if subprocess.run([*command, f"--edition={edition}", file], cwd=ROOT).returncode != 0:
                failed.append(name)
    print(f"{len(pages)} pages and {len(examples)} examples of {revision}; broken: {', '.join(failed) or 'none'}")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
