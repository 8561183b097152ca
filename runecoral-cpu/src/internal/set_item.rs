//! The operator [`SET_ITEM`](super::SET_ITEM).

use crate::{
    error::OpResult,
    operator::{Kernel, Node},
};

pub(super) fn prepare(node: &mut Node) -> OpResult<Kernel> {
    let [list, _, item] = node.inputs()?;
    let rank: usize = node.option("rank")?;
    let ([rows @ 1..=usize::MAX, row @ ..], [added, item_row @ ..]) = (list.shape(), item.shape())
    else {
        return Err(invalid!("{list} has no row for {item} to replace"));
    };
    ensure!(list.rank() == rank, "{list} should have {rank} dimensions");
    ensure!(
        row == item_row,
        "{list} and {item} may differ only along axis 0"
    );
    node.set_output_shape(0, &[&[(rows - 1).saturating_add(*added)], row].concat())?;
    let rows = *rows;
    Ok(Kernel::new(move |run| {
        let index = run.inputs.operand(1)?;
        let number = index.integer()?;
        ensure!(
            usize::try_from(number).is_ok_and(|row| row < rows),
            "{index} holds the index {number}, which is outside 0..{rows}"
        );
        let (list, item) = (run.inputs.bytes(0)?, run.inputs.bytes(2)?);
        let width = list.len() / rows;
        let (before, rest) = run.outputs.bytes(0)?.split_at_mut(number as usize * width);
        let (replaced, after) = rest.split_at_mut(item.len());
        before.copy_from_slice(&list[..before.len()]);
        replaced.copy_from_slice(item);
        after.copy_from_slice(&list[before.len() + width..]);
        Ok(())
    }))
}
