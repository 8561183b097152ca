"""Run with `python -m unittest discover tools`."""

import tempfile
import unittest
from pathlib import Path

from check_module_cycles import cycles

# In each case `a` imports `b`. These are the root's further items and the body of `b`.
CYCLES = {
    "import": ("", "use crate::a::A;"),
    "nested import": ("", "use crate::{b::B as C, a::{self, A}};"),
    "re-export": ("pub use a::A;", "use crate::A;"),
    "renamed re-export": ("pub use self::a::{A as Other};", "use crate::{Other};"),
    "re-export of a re-export": ("use a::A as One; pub use crate::One as Two;", "use crate::Two;"),
    "glob re-export": ("pub use a::*;", "use crate::A;"),
    "glob of the root": ("pub use a::A;", "use super::*; fn f(_: A) {}"),
    "alias of the root": ("", "use crate as root; fn f(_: root::a::A) {}"),
    "item of the root": ("pub type Alias = a::A;", "use crate::Alias;"),
    "super": ("", "use super::a::A;"),
    "super twice": ("", "mod inner { use super::super::a::A; }"),
    "inline path": ("", "fn f() { crate::a::A::<u8>::new(); }"),
    "import in a function": ("pub use a::A;", "fn f() { use crate::{A}; }"),
    "macro argument": ("", 'fn f() { println!("{}", crate::a::A); }'),
    "macro body": ("pub use a::A;", "macro_rules! m { () => { $crate::A }; }"),
    "exported macro": ("", "fn f() { crate::exported!(); }"),
    "attribute": ("", '#[error("{}", crate::a::A)] struct E;'),
    "outside tests": ("", "#[cfg(not(test))] use crate::a::A;"),
    "after a test": ("", "#[cfg(test)] mod tests {} use crate::a::A;"),
}
NO_CYCLES = {
    "unused re-export": ("pub use a::A; pub use b::B;", "use crate::B;"),
    "glob of other names": ("pub use a::A;", "use super::*; fn f(_: B) {}"),
    "another crate": ("pub use other::A;", "use crate::A; use other::a::A as C;"),
    "own child": ("", "mod a { pub struct A; } mod c { use super::a::A; } use a::A;"),
    "comments": ("", "/// [`crate::a::A`]\n/* crate::a::A */ fn f() {}"),
    "string": ("", 'const S: &str = "crate::a::A";'),
    "test module": ("", "#[cfg(test)]\n/// Tests.\nmod tests { use crate::a::A; }"),
    "test file": ("", "#[cfg(all(test, unix))] mod absent;"),
}


def modules_on_cycles(files: dict[str, str]) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        for name, source in files.items():
            file = Path(folder, name)
            file.parent.mkdir(exist_ok=True)
            file.write_text(source)
        return list(cycles(Path(folder, "lib.rs")))


def crate(root: str, b: str) -> dict[str, str]:
    a = "use crate::b::B; pub struct A; #[macro_export] macro_rules! exported { () => {}; }"
    return {"lib.rs": f"mod a; mod b; {root}", "a.rs": a, "b/mod.rs": f"pub struct B; {b}"}


class Cycles(unittest.TestCase):
    def test_finds_each_way_back(self) -> None:
        for name, (root, b) in CYCLES.items():
            with self.subTest(name):
                self.assertEqual(modules_on_cycles(crate(root, b)), ["a", "b"])

    def test_passes_over_what_is_no_import(self) -> None:
        for name, (root, b) in NO_CYCLES.items():
            with self.subTest(name):
                self.assertEqual(modules_on_cycles(crate(root, b)), [])

    def test_follows_child_files_and_macro_use_around_a_long_cycle(self) -> None:
        files = {
            "lib.rs": "#[macro_use] mod a; mod b; mod c; mod above;",
            "a.rs": "mod inner; macro_rules! m { () => {}; }",
            "a/inner.rs": "use crate::b;",
            "b.rs": "use crate::c;",
            "c.rs": "m!();",
            "above.rs": "use crate::a;",
        }
        self.assertEqual(modules_on_cycles(files), ["a", "b", "c"])
