//! The uncompiled model that a compiled one came from, which a CPU can run in its place.

use std::{
    collections::HashMap,
    io::{Cursor, Write},
    path::PathBuf,
    sync::Arc,
};

use itertools::Itertools;
use zip::{CompressionMethod, ZipWriter, result::ZipResult, write::SimpleFileOptions};

use super::{Model, read};
use crate::{Error, TensorInfo, limits, ops::edgetpu::EDGETPU_OP, text::Printable};

/// The twin's name in a packed model's archive.
const PACKED_TWIN: &str = "runecoral_twin.tflite";

impl Model {
    /// Whether the Edge TPU compiler made it.
    pub fn is_compiled(&self) -> bool {
        self.operators().contains(EDGETPU_OP)
    }

    /// A compiled model's twin: the one packed into it, or else `NAME.tflite` beside
    /// `NAME_edgetpu.tflite`.
    ///
    /// One that is damaged, or whose inputs or outputs disagree with this model's, is an error.
    pub fn twin(&self) -> Result<Option<Model>, Error> {
        let limits = self.contents.limits;
        let (twin, place) = match (self.embedded_file(PACKED_TWIN)?, self.twin_path()) {
            (Some(bytes), _) => (
                Model::from_bytes_within(&bytes, limits),
                "the one packed into it".to_owned(),
            ),
            (None, Some(path)) if path.exists() => (
                Model::from_file_within(&path, limits),
                Printable(&path.to_string_lossy()).to_string(),
            ),
            _ => return Ok(None),
        };
        twin.and_then(|twin| self.adopt_twin(&twin))
            .map(Some)
            .map_err(|error| match error {
                Error::WrongTwin(reason) => Error::WrongTwin(format!("{place}: {reason}")),
                other => Error::WrongTwin(format!("{place}: {other}")),
            })
    }

    pub(crate) fn twin_path(&self) -> Option<PathBuf> {
        let path = self.path()?;
        let name = path
            .file_name()?
            .to_str()?
            .strip_suffix("_edgetpu.tflite")?;
        Some(path.with_file_name(format!("{name}.tflite")))
    }

    /// Checks that `twin` can stand in for this model, and gives it this model's order of inputs
    /// and outputs.
    pub(crate) fn adopt_twin(&self, twin: &Model) -> Result<Model, Error> {
        if twin.is_compiled() {
            return Err(Error::WrongTwin(
                "it is compiled for the Edge TPU too".to_owned(),
            ));
        }
        let graph = twin.main();
        let arrange = |role, wanted: Vec<&TensorInfo>, ids: &[usize]| {
            let offered = ids.iter().map(|&id| &graph.tensors[id].info).collect_vec();
            let order = match_tensors(role, &wanted, &offered).map_err(Error::WrongTwin)?;
            Ok::<_, Error>(
                order
                    .into_iter()
                    .map(|position| ids[position])
                    .collect_vec(),
            )
        };
        let inputs = arrange("input", self.inputs().collect(), &graph.inputs)?;
        let outputs = arrange("output", self.outputs().collect(), &graph.outputs)?;
        if (&inputs, &outputs) == (&graph.inputs, &graph.outputs) {
            return Ok(twin.clone());
        }
        let mut contents = read::read(twin.contents.file.clone(), twin.contents.limits)?;
        (contents.graphs[0].inputs, contents.graphs[0].outputs) = (inputs, outputs);
        // They give positions in the old order.
        contents.signatures.clear();
        Ok(Model {
            contents: Arc::new(contents),
            path: twin.path.clone(),
        })
    }

    /// The bytes of one file that holds this compiled model and its twin, and so runs with or
    /// without a Coral.
    ///
    /// The twin goes into the zip archive at the model's end, which other runtimes ignore, and
    /// replaces any that is there. This model's embedded files, such as labels, are kept; if it
    /// has none, it gets the twin's.
    ///
    /// ```no_run
    /// use runecoral::Model;
    ///
    /// let (compiled, twin) = (Model::from_file("model_edgetpu.tflite")?, Model::from_file("model.tflite")?);
    /// std::fs::write("packed.tflite", compiled.pack(&twin)?)?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn pack(&self, twin: &Model) -> Result<Vec<u8>, Error> {
        if !self.is_compiled() {
            return Err(Error::NotCompiled);
        }
        self.adopt_twin(twin)?;
        let mut members = self.files_besides_twin()?;
        if members.is_empty() {
            members = twin.files_besides_twin()?;
        }
        members.push((PACKED_TWIN.to_owned(), twin.bytes().to_vec()));
        let packed = with_archive(self.without_archive(), &members).map_err(|error| {
            Error::InvalidModel(format!("its embedded files cannot be packed: {error}"))
        })?;
        Model::from_bytes_within(&packed, self.contents.limits)?.twin()?;
        Ok(packed)
    }

    fn files_besides_twin(&self) -> Result<Vec<(String, Vec<u8>)>, Error> {
        let Some(mut archive) = self.archive() else {
            return Ok(Vec::new());
        };
        let (mut files, mut total, limit) =
            (Vec::new(), 0usize, self.contents.limits.embedded_file_bytes);
        for name in self
            .embedded_files()
            .into_iter()
            .filter(|name| name != PACKED_TWIN)
        {
            let contents =
                super::archive::unpack(&mut archive, &name, "embedded_file_bytes", limit)?;
            total = total.saturating_add(contents.len());
            limits::check(
                "bytes of embedded files",
                total,
                "embedded_file_bytes",
                limit,
            )
            .map_err(Error::TooLarge)?;
            files.push((name, contents));
        }
        Ok(files)
    }

    fn without_archive(&self) -> &[u8] {
        let start = self.archive().and_then(|mut archive| {
            (0..archive.len())
                .filter_map(|index| Some(archive.by_index_raw(index).ok()?.header_start()))
                .min()
        });
        start
            .and_then(|start| self.bytes().get(..start.try_into().ok()?))
            .unwrap_or(self.bytes())
    }
}

/// TensorFlow Lite's own metadata reader takes only members that are not compressed.
fn with_archive(model: &[u8], members: &[(String, Vec<u8>)]) -> ZipResult<Vec<u8>> {
    let mut file = Cursor::new(model.to_vec());
    file.set_position(model.len() as u64);
    let mut archive = ZipWriter::new(file);
    for (name, contents) in members {
        archive.start_file(
            name,
            SimpleFileOptions::default().compression_method(CompressionMethod::Stored),
        )?;
        archive.write_all(contents)?;
    }
    Ok(archive.finish()?.into_inner())
}

/// The position in `offered` of each of `wanted`: by name if the names are the same, and else as
/// they come.
fn match_tensors(
    role: &str,
    wanted: &[&TensorInfo],
    offered: &[&TensorInfo],
) -> Result<Vec<usize>, String> {
    if wanted.len() != offered.len() {
        return Err(format!(
            "it has {} {role}s, and the compiled model has {}",
            offered.len(),
            wanted.len()
        ));
    }
    let positions: HashMap<_, _> = offered.iter().map(|info| info.name()).zip(0..).collect();
    let by_name: Option<Vec<usize>> = wanted
        .iter()
        .map(|info| positions.get(&info.name()).copied())
        .collect();
    let order = by_name
        .filter(|order| order.iter().all_unique())
        .unwrap_or_else(|| (0..offered.len()).collect());
    for (wanted, offered) in wanted
        .iter()
        .zip(order.iter().map(|&position| offered[position]))
    {
        // Converters leave out the shapes of a custom operator's outputs.
        let is_undeclared = role == "output" && (wanted.rank() == 0 || offered.rank() == 0);
        if wanted.element_type() != offered.element_type()
            || (wanted.shape() != offered.shape() && !is_undeclared)
        {
            return Err(format!(
                "its {role} is {offered}, and the compiled model's is {wanted}"
            ));
        }
        if wanted.quantization() != offered.quantization() {
            let [ours, theirs] = [wanted, offered].map(|info| match info.quantization() {
                Some(quantization) => {
                    format!(
                        "scale {} and zero point {}",
                        quantization.scale, quantization.zero_point
                    )
                }
                None => "no quantization".to_owned(),
            });
            return Err(format!(
                "its {role} {offered} has {theirs}, and the compiled model's has {ours}"
            ));
        }
    }
    Ok(order)
}
