//! The n-grams of a sentence, which may skip words.

use runecoral_model::{memory::Budget, tensor::ElementType};

use crate::{
    error::OpResult,
    operator::{Kernel, Node, check_interrupt},
};

#[derive(Clone, Copy)]
struct Grams {
    size: usize,
    max_skipped: usize,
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
                .is_none_or(|last| next - last - 1 <= self.max_skipped);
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
    fn measure(self, words: &[&[u8]], budget: &Budget) -> OpResult<(usize, usize)> {
        let mut count = 0;
        let mut length = 0usize;
        self.visit(words.len(), &mut |gram| {
            count += 1;
            length = length.saturating_add(gram.iter().map(|&word| words[word].len() + 1).sum());
            budget.lease(length.saturating_add(count * size_of::<usize>()))?;
            check_interrupt()
        })?;
        Ok((count, length))
    }
}

pub(super) fn prepare(node: &mut Node) -> OpResult<Kernel> {
    node.output_like(node.input(0)?.of_type(ElementType::String)?, &[0])?;
    node.defer_output_shape(0)?;
    let size = node.option("ngram_size")?;
    let max_skipped = node.option("max_skip_size")?;
    ensure!(size > 0, "its grams should have at least one word");
    let grams = Grams {
        size,
        max_skipped,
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
            .budget()
            .lease(words.clone().count().saturating_mul(64))?;
        let words: Vec<_> = words.collect();
        let (count, length) = grams.measure(&words, run.budget())?;
        let _text = run.budget().lease(length + count * size_of::<usize>())?;
        let mut text = Vec::with_capacity(length);
        let mut starts = Vec::with_capacity(count + 1);
        starts.push(0);
        grams.visit(words.len(), &mut |gram| {
            for &word in gram {
                text.extend_from_slice(words[word]);
                text.push(b' ');
            }
            starts.push(text.len());
            Ok(())
        })?;
        run.outputs.resize(0, &[count])?;
        run.outputs
            .set_strings(0, starts.windows(2).map(|ends| &text[ends[0]..ends[1] - 1]))
    }))
}
