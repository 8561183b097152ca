//! Scores the saved file.

use super::{
    embed::{Example, Table},
    error::Result,
    report::ClassReport,
    split::counts,
};
use crate::{
    context::{ContextBuilder, InferenceContext},
    network::Network,
    tasks::best,
};

/// Loads what follows `tensor`, to run on the rows of `table`. The Edge TPU has no part in it.
pub fn load_tail(
    builder: &ContextBuilder,
    network: &Network,
    tensor: usize,
    table: &Table,
) -> Result<InferenceContext> {
    let tail = network.after(tensor, table.info.shape())?.to_model(&[])?;
    Ok(builder.on_cpu().load(&tail)?)
}

/// Counts the answers that `tail`, the saved layers after the table's tensor, gives for `test`.
pub fn score(
    tail: &mut InferenceContext,
    table: &Table,
    names: Vec<String>,
    training: &[Example],
    test: &[Example],
) -> Result<Vec<ClassReport>> {
    let count = names.len();
    let mut classes = Vec::new();
    for (name, trained) in names.into_iter().zip(counts(training, count)) {
        classes.push(ClassReport {
            name,
            trained,
            taken_for: Vec::new(),
            correct: 0,
        });
    }
    for example in test {
        let mut scores = Table::for_output(tail, 1)?;
        let row = scores.push(tail, table.row(example.row))?;
        let answer = best(scores.info.reals(scores.row(row)).iter().copied()).0;
        let class = &mut classes[example.class];
        class.taken_for.resize(count, 0);
        class.taken_for[answer] += 1;
        class.correct += usize::from(answer == example.class);
    }
    Ok(classes)
}
