//! Compiles the C runtime and, with the `bindgen` feature, generates its bindings.

use std::error::Error;
use std::fs;

const RUNTIME: &str = "vendor/runecoral";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed={RUNTIME}");
    println!("cargo::metadata=version={}", runtime_version()?);

    let mut sources = fs::read_dir(RUNTIME)?
        .map(|entry| Ok(entry?.path()))
        .collect::<std::io::Result<Vec<_>>>()?;
    sources.retain(|path| path.extension().is_some_and(|extension| extension == "c"));
    sources.sort();
    cc::Build::new()
        .std("c11")
        .files(sources)
        .try_compile("runecoral")?;

    #[cfg(feature = "bindgen")]
    let bindings = generate_bindings()?;
    #[cfg(not(feature = "bindgen"))]
    let bindings = "bindings";
    println!("cargo::rustc-env=RUNECORAL_BINDINGS={bindings}");
    Ok(())
}

fn runtime_version() -> Result<String, Box<dyn Error>> {
    let header = fs::read_to_string(format!("{RUNTIME}/runecoral_host.h"))?;
    let version = header
        .lines()
        .find_map(|line| line.strip_prefix("#define RUNECORAL_VERSION "));
    Ok(version
        .ok_or("runecoral_host.h states no version")?
        .trim_matches('"')
        .to_owned())
}

/// Returns the folder that holds the new bindings.
#[cfg(feature = "bindgen")]
fn generate_bindings() -> Result<String, Box<dyn Error>> {
    let folder = std::env::var("OUT_DIR")?;
    // Layout tests would tie the bindings to one pointer width.
    let builder = || {
        bindgen::builder()
            .clang_arg("-ffreestanding")
            .layout_tests(false)
            .derive_default(true)
            .prepend_enum_name(false)
            .merge_extern_blocks(true)
            .formatter(bindgen::Formatter::Prettyplease)
            .parse_callbacks(Box::new(bindgen::CargoCallbacks::new()))
    };
    builder()
        .header(format!("{RUNTIME}/runecoral.h"))
        .allowlist_file(r".*runecoral\.h")
        .generate()?
        .write_to_file(format!("{folder}/abi.rs"))?;
    builder()
        .header(format!("{RUNTIME}/runecoral_tflite.h"))
        .allowlist_file(r".*runecoral_\w+\.h")
        .blocklist_file(r".*runecoral\.h")
        .blocklist_function("runecoral_host_.*")
        .generate()?
        .write_to_file(format!("{folder}/extensions.rs"))?;
    Ok(folder)
}
