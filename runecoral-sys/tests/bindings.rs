//! The committed bindings are what bindgen makes of the headers.

use std::path::Path;
use std::{env, fs};

#[test]
fn committed_bindings_are_fresh() {
    for name in ["abi.rs", "extensions.rs"] {
        let generated =
            fs::read_to_string(Path::new(env!("RUNECORAL_BINDINGS")).join(name)).unwrap();
        let committed = Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("src/bindings")
            .join(name);
        if env::var_os("UPDATE_BINDINGS").is_some() {
            fs::write(&committed, &generated).unwrap();
        }
        assert!(
            fs::read_to_string(&committed).unwrap() == generated,
            "{name} is stale: run `UPDATE_BINDINGS=1 cargo test -p runecoral-sys --features \
             bindgen --test bindings`"
        );
    }
}
