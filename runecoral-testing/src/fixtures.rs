//! Libraries and models for tests of devices.

use std::{
    env, fs,
    hash::{DefaultHasher, Hash, Hasher},
    path::{Path, PathBuf},
    process::Command,
};

use runecoral::{
    ElementType, GraphBuilder, Model, ModelBuilder, Quantization, TensorSpec, ops::Options,
};

use crate::paths;

pub const EDGETPU_OP: &str = "edgetpu-custom-op";
/// The shape of the input and the output of [`compiled`] and [`twin`].
pub const SHAPE: [usize; 2] = [1, 12];

pub fn shared_library(name: &str, source: &str, flags: &[&str]) -> PathBuf {
    compile(name, source, &[&["-shared", "-fPIC"], flags].concat())
}

/// Compiles the C in `source` to a file called `name`, alone in its folder, unless an earlier run
/// has.
pub fn compile(name: &str, source: &str, flags: &[&str]) -> PathBuf {
    let mut hasher = DefaultHasher::new();
    (name, source, flags, env::consts::ARCH).hash(&mut hasher);
    let folder = paths::cache()
        .unwrap()
        .join(format!("library-{:016x}", hasher.finish()));
    let library = folder.join(name);
    if !library.exists() {
        fs::create_dir_all(&folder).unwrap();
        let staging = tempfile::tempdir_in(&folder).unwrap();
        let file = staging.path().join("source.c");
        let output = staging.path().join(name);
        fs::write(&file, source).unwrap();
        let mut compiler = Command::new(env::var_os("CC").unwrap_or("cc".into()));
        compiler
            .args(["-O2", "-g", "-pthread", "-o"])
            .args([&output, &file])
            .args(flags);
        assert!(
            compiler.status().unwrap().success(),
            "{name} does not compile"
        );
        fs::rename(output, &library).unwrap();
    }
    library
}

pub fn stand_in() -> PathBuf {
    shared_library(
        "libedgetpu.so.1",
        include_str!("../c/stand_in_edgetpu.c"),
        &[],
    )
}

/// The folder to put on `LD_LIBRARY_PATH`, for Google's libedgetpu to find the virtual device.
pub fn virtual_usb() -> PathBuf {
    let library = shared_library(
        "libusb-1.0.so.0",
        include_str!("../c/virtual_usb.c"),
        &["-Wl,-soname,libusb-1.0.so.0"],
    );
    library.parent().unwrap().to_owned()
}

/// Google's build of a release, from the folder that `RUNECORAL_TEST_LIBEDGETPU` names. The error
/// is why there is none.
pub fn google_libedgetpu(release: &str) -> Result<PathBuf, String> {
    let file = env::var_os("RUNECORAL_TEST_LIBEDGETPU")
        .map(|folder| Path::new(&folder).join(release).join("libedgetpu.so.1"));
    let file = file.and_then(|file| file.canonicalize().ok());
    file.ok_or(format!(
        "there is no $RUNECORAL_TEST_LIBEDGETPU/{release}/libedgetpu.so.1"
    ))
}

pub fn libtflite() -> Result<PathBuf, String> {
    let file = env::var_os("RUNECORAL_TEST_LIBTFLITE")
        .map(|file| Path::new(&file).canonicalize().unwrap());
    file.ok_or("RUNECORAL_TEST_LIBTFLITE does not name libtensorflowlite_c.so".to_owned())
}

pub fn bytes(name: &str, shape: &[usize]) -> TensorSpec {
    TensorSpec::new(name, ElementType::UInt8, shape).with_quantization(Quantization {
        scale: 1.0 / 256.0,
        zero_point: 0,
    })
}

/// The custom options of a node for the stand-in, which acts on a few words.
pub fn program(word: &str) -> Options {
    Options::new().with("4", word)
}

pub fn finish(graph: GraphBuilder) -> Model {
    Model::from_bytes(&ModelBuilder::new(graph).to_bytes().unwrap()).unwrap()
}

/// A model that is one compiled node.
pub fn node(word: &str, inputs: &[TensorSpec], outputs: &[TensorSpec]) -> Model {
    let mut graph = GraphBuilder::new();
    let mut inputs: Vec<_> = inputs
        .iter()
        .map(|spec| graph.input(spec.clone()))
        .collect();
    let outputs: Vec<_> = outputs
        .iter()
        .map(|spec| graph.tensor(spec.clone()))
        .collect();
    if word == "stateful" {
        inputs.push(graph.variable(bytes("state", &[1, 8])));
    }
    graph.operator(EDGETPU_OP, &inputs, &outputs, program(word));
    for output in outputs {
        graph.output(output);
    }
    finish(graph)
}

pub fn compiled(word: &str) -> Model {
    node(word, &[bytes("x", &SHAPE)], &[bytes("y", &SHAPE)])
}

/// A model that reverses the rows of `input`, so that its answers cannot be taken for a device's.
pub fn reverser(input: TensorSpec, output: TensorSpec) -> Model {
    let mut graph = GraphBuilder::new();
    let x = graph.input(input);
    let axis = graph.constant(&[1], &[1]);
    let y = graph.tensor(output);
    graph.operator("REVERSE_V2", &[x, axis], &[y], Options::new());
    graph.output(y);
    finish(graph)
}

pub fn twin() -> Model {
    reverser(bytes("x", &SHAPE), bytes("y", &SHAPE))
}

pub fn packed(word: &str) -> Model {
    Model::from_bytes(&compiled(word).pack(&twin()).unwrap()).unwrap()
}

pub fn frame(number: u8) -> Vec<u8> {
    (0..SHAPE[1] as u8)
        .map(|index| number.wrapping_add(index * 7))
        .collect()
}

pub fn twin_answer(input: &[u8]) -> Vec<u8> {
    input.iter().rev().copied().collect()
}

/// The first `length` bytes that the virtual device and the stand-in give for these inputs.
pub fn device_bytes(inputs: &[&[u8]], length: usize) -> Vec<u8> {
    let padded = inputs.iter().flat_map(|input| {
        input
            .iter()
            .chain(&[0; 7][..input.len().wrapping_neg() % 8])
    });
    let hash = padded.fold(0xcbf29ce484222325u64, |hash, &byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x100000001b3)
    });
    let word = |index: u64| {
        let z = hash.wrapping_add(index.wrapping_mul(0x9e3779b97f4a7c15));
        let z = (z ^ z >> 30).wrapping_mul(0xbf58476d1ce4e5b9);
        let z = (z ^ z >> 27).wrapping_mul(0x94d049bb133111eb);
        (z ^ z >> 31).to_le_bytes()
    };
    (1..).flat_map(word).take(length).collect()
}

pub fn device_answer(input: &[u8]) -> Vec<u8> {
    device_bytes(&[input], input.len())
}
