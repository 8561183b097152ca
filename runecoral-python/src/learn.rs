//! Imprinting and the softmax regression, on the bytes of float32 arrays.

use std::path::PathBuf;

use pyo3::{prelude::*, types::PyBytes};
use runecoral::{
    Error, Model, bytemuck,
    training::{self, TrainError},
};

use crate::{
    errors::{runtime_error, value_error},
    logging,
};

fn floats(bytes: &[u8]) -> Vec<f32> {
    bytemuck::pod_collect_to_vec(bytes)
}

/// With pycoral's phrase.
fn read_model(path: PathBuf) -> PyResult<Model> {
    logging::start();
    Model::from_file(path).map_err(|error| match error {
        Error::Io { .. } => value_error(format!("Failed to open file: {error}")),
        other => value_error(other),
    })
}

fn bytes_of(py: Python<'_>, model: Result<Model, TrainError>) -> PyResult<Bound<'_, PyBytes>> {
    logging::deliver(py)?;
    Ok(PyBytes::new(py, model.map_err(runtime_error)?.bytes()))
}

#[pyclass(module = "runecoral._native")]
pub struct Imprinter(training::Imprinter);

#[pymethods]
impl Imprinter {
    #[new]
    fn new(py: Python<'_>, path: PathBuf) -> PyResult<Self> {
        let imprinter = training::Imprinter::new(&read_model(path)?);
        logging::deliver(py)?;
        imprinter.map(Self).map_err(|error| {
            value_error(format!(
                "Unsupported model architecture. Input model must have an L2Norm layer. Here, {error}"
            ))
        })
    }

    fn clear(&mut self) {
        self.0.clear();
    }

    fn embedding_length(&self) -> usize {
        self.0.embedding_length()
    }

    fn classes(&self) -> usize {
        self.0.classes()
    }

    fn add(&mut self, embedding: &[u8], class: usize) -> PyResult<()> {
        self.0.add(&floats(embedding), class).map_err(runtime_error)
    }

    fn extractor<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyBytes>> {
        bytes_of(py, self.0.extractor())
    }

    fn model<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyBytes>> {
        bytes_of(py, self.0.to_model())
    }
}

#[pyclass(module = "runecoral._native")]
pub struct SoftmaxRegression(training::SoftmaxRegression);

#[pymethods]
impl SoftmaxRegression {
    #[new]
    fn new(embedding_length: usize, classes: usize, deviation: f32, seed: u64) -> PyResult<Self> {
        let layer = training::SoftmaxRegression::new(embedding_length, classes, deviation, seed);
        layer.map(Self).map_err(value_error)
    }

    fn descend(&mut self, embeddings: &[u8], labels: Vec<usize>, rate: f32) -> PyResult<f32> {
        let loss = self.0.descend(&floats(embeddings), &labels, rate);
        loss.map_err(value_error)
    }

    fn accuracy(&self, embeddings: &[u8], labels: Vec<usize>) -> PyResult<f32> {
        let accuracy = self.0.accuracy(&floats(embeddings), &labels);
        accuracy.map_err(value_error)
    }

    fn squared_weights(&self) -> f32 {
        self.0.squared_weights()
    }

    fn append_to<'py>(&self, py: Python<'py>, path: PathBuf) -> PyResult<Bound<'py, PyBytes>> {
        bytes_of(py, self.0.append_to(&read_model(path)?))
    }
}
