//! Features of text: n-grams, and locality-sensitive hashes.

use runecoral_model::tensor::{
    ElementType,
    ElementType::{Float32, Int32},
};

use crate::{
    error::OpResult,
    operator::{Kernel, Node, Session},
    ops::common::element_size,
};

/// Each bit is the sign of a weighted sum of hashes, one for each row of the input, under a seed of
/// its own.
pub(super) fn hash_projection(node: &mut Node) -> OpResult<Kernel> {
    let seeds = node.input(0)?.of_type(Float32)?;
    let input = node.input(1)?;
    let [hashes, bits] = seeds.dimensions()?;
    let rows = input.shape().first().copied().unwrap_or(0);
    ensure!(
        (1..=32).contains(&bits),
        "{seeds} should have from 1 to 32 bits for each hash"
    );
    ensure!(rows > 0, "{input} has no rows");
    if let Some(weights) = node.optional_input(2) {
        ensure!(
            weights.of_type(Float32)?.shape() == [rows],
            "{weights} should have a weight for each of {rows} rows"
        );
    }
    let is_sparse = match node.option("type")? {
        1 => true,
        2 => false,
        other => return Err(unsupported!("the projection type {other}")),
    };
    node.output_like(
        node.output(0)?.of_type(Int32)?,
        &[if is_sparse { hashes } else { hashes * bits }],
    )?;
    let row_bytes = (input.element_count() / rows).saturating_mul(element_size(input)?);
    let kernel = Kernel::new(move |run| {
        let input = run.inputs.bytes(1)?;
        let weights = run
            .inputs
            .optional(2)
            .map(|weights| weights.values::<f32>())
            .transpose()?;
        let mut bit = |seed: &f32| -> OpResult<i32> {
            run.scratch[..4].copy_from_slice(&seed.to_le_bytes());
            let terms = (0..rows).map(|row| {
                run.scratch[4..].copy_from_slice(&input[row * row_bytes..][..row_bytes]);
                farmhash::fingerprint64(run.scratch) as i64 as f64
                    * weights.map_or(1.0, |weights| weights[row].into())
            });
            let is_set = terms.sum::<f64>() > 0.0;
            run.session.check_interrupt().map(|()| is_set.into())
        };
        let groups = run
            .inputs
            .get::<f32>(0)?
            .chunks_exact(if is_sparse { bits } else { 1 });
        for (index, (result, seeds)) in run
            .outputs
            .get::<i32>(0)?
            .iter_mut()
            .zip(groups)
            .enumerate()
        {
            let signature = seeds.iter().try_fold(0, |signature, seed| {
                bit(seed).map(|bit| signature << 1 | bit)
            })?;
            *result = signature.wrapping_add(if is_sparse {
                ((index as u64) << bits) as i32
            } else {
                0
            });
        }
        Ok(())
    });
    Ok(kernel.with_scratch(row_bytes.saturating_add(4)))
}

#[derive(Clone, Copy)]
struct Grams {
    size: usize,
    most_skipped: usize,
    includes_shorter: bool,
}

impl Grams {
    /// Visits the positions of the words of each gram, which comes after the longer ones that start
    /// with it.
    fn visit(self, words: usize, visit: &mut dyn FnMut(&[usize]) -> OpResult) -> OpResult {
        if words < self.size {
            return Ok(());
        }
        let mut gram = Vec::new();
        let mut next = 0;
        loop {
            let needed = if self.includes_shorter {
                1
            } else {
                self.size - gram.len()
            };
            let is_near = gram
                .last()
                .is_none_or(|last| next - last - 1 <= self.most_skipped);
            if gram.len() < self.size && next + needed <= words && is_near {
                gram.push(next);
                next += 1;
                continue;
            }
            let Some(&last) = gram.last() else { break };
            if self.includes_shorter || gram.len() == self.size {
                visit(&gram)?;
            }
            gram.pop();
            next = last + 1;
        }
        Ok(())
    }

    /// The count and the total length of the grams, which can both be far more than the limit on
    /// memory allows.
    fn measure(self, words: &[&[u8]], session: &Session) -> OpResult<(usize, usize)> {
        let mut count = 0;
        let mut length = 0usize;
        self.visit(words.len(), &mut |gram| {
            count = count + 1;
            length = length.saturating_add(gram.iter().map(|&word| words[word].len() + 1).sum());
            session
                .budget
                .lease(length.saturating_add(count * size_of::<usize>()))?;
            session.check_interrupt()
        })?;
        Ok((count, length))
    }
}

pub(super) fn skip_gram(node: &mut Node) -> OpResult<Kernel> {
    node.output_like(node.input(0)?.of_type(ElementType::String)?, &[0])?;
    node.defer_output_shape(0)?;
    let size = node.option("ngram_size")?;
    let most_skipped = node.option("max_skip_size")?;
    ensure!(size > 0, "its grams should have at least one word");
    let grams = Grams {
        size,
        most_skipped,
        includes_shorter: node.option("include_all_ngrams")?,
    };
    Ok(Kernel::new(move |run| {
        let input = run.inputs.operand(0)?;
        let sentence = input
            .strings()?
            .get(0)
            .ok_or_else(|| invalid!("{input} is empty"))?;
        let words = sentence
            .split(|byte| matches!(byte, b' ' | b'\t'..=b'\r'))
            .filter(|word| !word.is_empty());
        let _words = run
            .session
            .budget
            .lease(words.clone().count().saturating_mul(64))?;
        let words: Vec<_> = words.collect();
        let (count, length) = grams.measure(&words, run.session)?;
        let _text = run
            .session
            .budget
            .lease(length + count * size_of::<usize>())?;
        let mut text = Vec::with_capacity(length);
        let mut starts = Vec::with_capacity(count + 1);
        starts.push(0);
        grams.visit(words.len(), &mut |gram| {
            text.extend(gram.iter().flat_map(|&word| words[word].iter().chain(b" ")));
            starts.push(text.len());
            Ok(())
        })?;
        run.outputs.resize(0, &[count])?;
        run.outputs
            .set_strings(0, starts.windows(2).map(|ends| &text[ends[0]..ends[1] - 1]))
    }))
}
