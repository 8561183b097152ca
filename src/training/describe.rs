//! Writes how a classifier takes its photos, and what its classes are called.

use runecoral_model::{
    memory::SharedBytes,
    schema::description::BUFFER,
    write::{ClassifierDescription, ColourSpace},
};

use super::error::Result;
use crate::{
    error::Error,
    model::Model,
    network::Network,
    tasks::{ChannelOrder, Metadata, PREPROCESSING_BUFFER, Preprocessing},
};

const LABEL_FILE: &str = "labels.txt";

#[inline(never)]
pub fn add_buffer(network: &mut Network, name: &str, bytes: &[u8]) -> Result<()> {
    let bytes = SharedBytes::copy_of(bytes).map_err(Error::from)?;
    network.rest.metadata.push((name.to_owned(), bytes));
    Ok(())
}

/// The embedded file that [`describe`] refers to.
pub fn label_file(names: &[String]) -> (String, Vec<u8>) {
    let mut text = String::new();
    for name in names {
        text.push_str(name);
        text.push('\n');
    }
    (LABEL_FILE.to_owned(), text.into_bytes())
}

/// Adds the standard metadata. The `original` model keeps its credit and its licence.
pub fn describe(
    network: &mut Network,
    original: &Model,
    plan: &Preprocessing,
    has_labels: bool,
) -> Result<()> {
    let Metadata {
        author, license, ..
    } = Metadata::of(original);
    let (colours, channels) = match plan.channel_order {
        _ if plan.is_grey() => (ColourSpace::Grey, 1),
        ChannelOrder::Rgb => (ColourSpace::Rgb, 3),
        _ => (ColourSpace::Unknown, 3),
    };
    let description = ClassifierDescription {
        summary: "An image classifier, retrained by runecoral",
        author: &author,
        license: &license,
        preparation: &plan.to_string(),
        colours,
        size: plan.size(),
        mean: &plan.normalization.mean[..channels],
        std: &plan.normalization.std[..channels],
        label_file: has_labels.then_some(LABEL_FILE),
    };
    add_buffer(network, BUFFER, &description.to_bytes())?;
    let words = format!("{} {}", plan.fit, plan.channel_order);
    add_buffer(network, PREPROCESSING_BUFFER, words.as_bytes())
}
