//! The model and the input files that `run` and `bench` work on.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use runecoral::{ContextBuilder, InferenceContext};
use runecoral_npy::Array;

use crate::common::{BadUsage, ModelFile, no_model, read_model};

#[derive(clap::Args)]
pub struct ModelArguments {
    #[command(flatten)]
    model: ModelFile,
    /// An .npy file for each input, in the model's order; the model is resized to their shapes
    #[arg(long = "input", value_name = "NPY", num_args = 1..)]
    inputs: Vec<PathBuf>,
    /// The entry point to run [default: the model's main graph]
    #[arg(long, value_name = "NAME")]
    signature: Option<String>,
}

impl ModelArguments {
    /// The model and the inputs. A model that is named right after them arrives as one of them.
    fn files(&self) -> Result<(&Path, &[PathBuf]), BadUsage> {
        let is_input = |path: &Path| path.extension().is_some_and(|extension| extension == "npy");
        match (self.model.path(), &self.inputs[..]) {
            (Some(model), inputs) => Ok((model, inputs)),
            (None, [inputs @ .., model]) if !is_input(model) => Ok((model, inputs)),
            (None, _) => Err(no_model()),
        }
    }

    /// Every file that is read.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        let inputs = self.inputs.iter().map(PathBuf::as_path);
        self.model.path().into_iter().chain(inputs)
    }

    pub fn has_inputs(&self) -> bool {
        self.files().is_ok_and(|(_, inputs)| !inputs.is_empty())
    }

    pub fn load(&self, builder: &ContextBuilder) -> Result<InferenceContext> {
        let mut context = builder.load(&read_model(self.files()?.0)?)?;
        if let Some(name) = &self.signature {
            context.select_signature(name)?;
        }
        Ok(context)
    }

    /// Reads one file for each input of `context`, and gives it their shapes if it can take them.
    pub fn read_inputs(&self, context: &mut InferenceContext) -> Result<Vec<Array>> {
        let files = self.files()?.1;
        let expected = context.inputs().collect_vec();
        ensure!(
            files.len() == expected.len(),
            "wrong number of inputs: the model has {} ({}), but --input names {}",
            expected.len(),
            expected.iter().format("; "),
            files.len()
        );
        let read = |path: &Path| Array::parse(&fs::read(path)?).context("not a usable .npy file");
        let arrays = files
            .iter()
            .map(|path| read(path).with_context(|| path.display().to_string()));
        let arrays = arrays
            .zip(expected)
            .map(|(array, input)| Ok(array?.adapted_to(input.element_type)));
        let arrays = arrays.collect::<Result<Vec<_>>>()?;
        let shapes = arrays.iter().map(|array| &array.shape[..]).collect_vec();
        let resized = context.resize_inputs(&shapes);
        // Running takes missing or extra dimensions of 1 for a shorthand.
        let significant = |shape: &[usize]| {
            shape
                .iter()
                .copied()
                .filter(|&size| size != 1)
                .collect_vec()
        };
        let mut inputs = (0..shapes.len())
            .flat_map(|index| context.input_info(index))
            .zip(&shapes)
            .zip(files);
        if let Some(((input, shape), file)) =
            inputs.find(|((input, shape), _)| significant(input.shape()) != significant(shape))
        {
            let given = format!(
                "{} has the shape [{}]",
                file.display(),
                shape.iter().format(",")
            );
            resized.with_context(|| {
                format!("the model takes {input}, but {given}, to which it cannot be resized")
            })?;
        }
        Ok(arrays)
    }
}
