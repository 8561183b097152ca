//! Finds the range of pixel values that suits a model whose file does not tell, by trying each.

use super::{
    embed::{Example, Table, embed},
    error::{Result, TrainError},
    folder::{Observer, Photo},
    linear::{normalize, scale},
    prototypes::Prototypes,
};
use crate::{
    context::InferenceContext,
    tasks::{Preprocessor, best},
};

const MOST_PHOTOS: usize = 150;
const MOST_CLASSES: usize = 15;
/// A class that is nearer by less than this cosine is no nearer.
const ROUNDING: f32 = 1e-5;
/// What a range must gain over the one before it, as a part of the photos. Less is chance.
const HANDICAP: f32 = 0.02;

/// The one under which the embeddings of some photos part their classes best. The likeliest
/// `candidates` come first.
pub fn choose(
    mut candidates: Vec<Preprocessor>,
    context: &mut InferenceContext,
    photos: &[Photo],
) -> Result<Preprocessor> {
    if candidates.len() == 1 {
        return Ok(candidates.swap_remove(0));
    }
    let sample = sample(photos);
    // The real pass names what cannot be read.
    let mut observer = Observer {
        progress: &mut |_| {},
        left_out: Vec::new(),
    };
    let mut counts = Vec::new();
    for candidate in &candidates {
        let handicap = HANDICAP * (counts.len() * sample.len()) as f32;
        counts.push(match embed(context, candidate, &sample, &mut observer) {
            Ok((table, examples)) => count_recognised(&table, &examples) as f32 - handicap,
            // Too wide a range can overflow.
            Err(TrainError::Model(_)) => f32::MIN,
            Err(error) => return Err(error),
        });
    }
    let chosen = candidates.swap_remove(best(counts.iter().copied()).0);
    log::warn!(
        "the file does not say which range of pixel values the model was trained on. Of the usual \
         ones, {} tells these photos apart best; `--mean` and `--std` give another",
        chosen.plan().normalization
    );
    Ok(chosen)
}

/// As many photos of each of the first classes, evenly spaced.
fn sample(photos: &[Photo]) -> Vec<Photo> {
    let classes = photos
        .chunk_by(|a, b| a.class == b.class)
        .take(MOST_CLASSES);
    let each = MOST_PHOTOS / classes.clone().count().max(1);
    let mut sample = Vec::new();
    for photos in classes {
        let count = each.min(photos.len());
        for index in 0..count {
            sample.push(photos[index * photos.len() / count].clone());
        }
    }
    sample
}

/// How many examples are nearest to their own class, when each is left out of it in turn.
fn count_recognised(table: &Table, examples: &[Example]) -> usize {
    let mut all = Prototypes::new(table.width());
    all.add_all(table, examples);
    let mut recognised = 0;
    for &example in examples {
        let mut embedding = table.reals(&[example]);
        normalize(&mut embedding);
        let mut opposite = embedding.clone();
        scale(&mut opposite, -1.0);
        let mut others = all.clone();
        others.add(example.class, &opposite);
        let mut cosines = others.cosines().0.logits(&embedding);
        cosines[example.class] -= ROUNDING;
        recognised += usize::from(best(cosines.iter().copied()).0 == example.class);
    }
    recognised
}
