//! Compiles the part that must be C, and gives the library Google's symbol versions.

use std::{env, path::PathBuf, process::Command};

fn main() {
    println!("cargo::rerun-if-changed=src/report.c");
    println!("cargo::rerun-if-changed=versions.map");
    cc::Build::new().file("src/report.c").compile("report");

    // Without the versions, the loader prints a warning and goes on. GNU ld cannot add them to
    // rustc's own version script, and LLD can.
    if env::var("CARGO_CFG_TARGET_OS").is_ok_and(|system| system == "linux")
        && let Some(folder) = bundled_lld()
    {
        let script = PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("versions.map");
        println!("cargo::rustc-cdylib-link-arg=-B{}", folder.display());
        println!("cargo::rustc-cdylib-link-arg=-fuse-ld=lld");
        println!(
            "cargo::rustc-cdylib-link-arg=-Wl,--version-script={}",
            script.display()
        );
    }
}

fn bundled_lld() -> Option<PathBuf> {
    let mut rustc = Command::new(env::var_os("RUSTC")?);
    let printed = rustc.args(["--print", "target-libdir"]).output().ok()?;
    let libraries = PathBuf::from(String::from_utf8(printed.stdout).ok()?.trim_end());
    let folder = libraries.with_file_name("bin/gcc-ld");
    folder.join("ld.lld").exists().then_some(folder)
}
