//! The uncompiled model that a compiled one came from, which a CPU can run in its place.

mod cells;
mod ports;
mod weights;

use std::path::{Path, PathBuf};

pub use ports::{cut_at_device, device_outputs, match_ports};
use runecoral_model::{error::GraphError, file::ModelFile};
pub use weights::{Verdict, compare_weights};

/// The twin's name in a packed model's archive.
pub const PACKED_NAME: &str = "runecoral_twin.tflite";
/// The member that says that the packed twin is trusted. It holds the twin's digest, so that it
/// does not pass to another twin.
const TRUST_NAME: &str = "runecoral_twin.trusted";

/// What becomes of a twin whose weights are not the compiled model's.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Trust {
    /// It is refused.
    #[default]
    Verify,
    /// It is used, because the user says so.
    Override,
}

/// `NAME.tflite` for `NAME_edgetpu.tflite`.
pub fn path_beside(compiled: &Path) -> Option<PathBuf> {
    let name = compiled.file_name()?.to_str()?;
    let stem = name.strip_suffix("_edgetpu.tflite")?;
    Some(compiled.with_file_name(format!("{stem}.tflite")))
}

/// Whether [`pack`] adds an embedded file of this name.
pub fn is_added_by_packing(name: &str) -> bool {
    [PACKED_NAME, TRUST_NAME].contains(&name)
}

/// The bytes of `compiled` with `twin` embedded, in place of any that is there. Its other embedded
/// files are kept; if it has none, it gets the twin's.
pub fn pack(compiled: &ModelFile, twin: &ModelFile, trust: Trust) -> Result<Vec<u8>, GraphError> {
    let own_files = |model: &ModelFile| {
        let mut members = model.embedded_files_besides(PACKED_NAME)?;
        members.retain(|(name, _)| !is_added_by_packing(name));
        Ok::<_, GraphError>(members)
    };
    let mut members = own_files(compiled)?;
    if members.is_empty() {
        members = own_files(twin)?;
    }
    members.push((PACKED_NAME.to_owned(), twin.bytes.to_vec()));
    if trust == Trust::Override {
        members.push((TRUST_NAME.to_owned(), digest(&twin.bytes).into_bytes()));
    }
    compiled.with_embedded_files(&members)
}

/// The trust with which `twin` was packed into `compiled`.
pub fn packed_trust(compiled: &ModelFile, twin: &ModelFile) -> Trust {
    match compiled.embedded_labels(TRUST_NAME) {
        Ok(Some(recorded)) if recorded == digest(&twin.bytes).as_bytes() => Trust::Override,
        _ => Trust::Verify,
    }
}

/// 64-bit FNV-1a, in hexadecimal. Stored files depend on it.
pub(crate) fn digest(bytes: &[u8]) -> String {
    let step = |hash: u64, &byte: &u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    let hash = bytes.iter().fold(0xcbf2_9ce4_8422_2325, step);
    format!("{hash:016x}")
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_digest_is_fnv_1a() {
        assert_eq!(super::digest(b"foobar"), "85944171f73967e8");
    }
}
