//! Retraining and explaining, on small networks with random weights and on made-up photos.

mod embeddings;
mod explanations;
mod folders;
mod methods;
mod models;
mod support;
