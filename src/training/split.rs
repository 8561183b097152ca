//! Holds some photos out.

use super::{embed::Example, random::shuffled};

/// A class with fewer different photos needs them all.
pub const FEWEST_TO_SPLIT: usize = 4;

/// The examples in a seeded order that their names do not affect. Copies are neighbours.
#[inline(never)]
pub fn shuffle(examples: &[Example], seed: u64) -> Vec<Example> {
    let order = shuffled(examples.len(), seed, &|position| examples[position].digest);
    order.iter().map(|&position| examples[position]).collect()
}

/// Each run of copies of one photo among [shuffled](shuffle) examples.
pub fn copies(examples: &[Example]) -> impl Iterator<Item = &[Example]> {
    examples.chunk_by(|a, b| a.digest == b.digest)
}

/// Parts [shuffled](shuffle) examples into those to learn from, and about `share` of each class.
/// Copies stay on one side, since a score on a photo that was learned says nothing.
pub fn split(examples: &[Example], classes: usize, share: f32) -> [Vec<Example>; 2] {
    let has_one_class =
        |copies: &[Example]| copies.iter().all(|copy| copy.class == copies[0].class);
    let mut quotas = vec![0; classes];
    for copies in copies(examples) {
        quotas[copies[0].class] += usize::from(has_one_class(copies));
    }
    for count in &mut quotas {
        *count = if *count < FEWEST_TO_SPLIT || share == 0.0 {
            0
        } else {
            ((*count as f32 * share).round() as usize).clamp(1, *count - 1)
        };
    }
    let mut sides = [Vec::with_capacity(examples.len()), Vec::new()];
    for copies in copies(examples) {
        let quota = &mut quotas[copies[0].class];
        let is_held_out = *quota > 0 && has_one_class(copies);
        *quota -= usize::from(is_held_out);
        sides[usize::from(is_held_out)].extend_from_slice(copies);
    }
    sides
}

/// The number of examples of each class.
#[inline(never)]
pub fn counts(examples: &[Example], classes: usize) -> Vec<usize> {
    let mut counts = vec![0; classes];
    examples
        .iter()
        .for_each(|example| counts[example.class] += 1);
    counts
}
