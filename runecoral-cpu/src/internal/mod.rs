//! The operators that only rewrites make. No file can name them, and no registry has them.

mod attention;
mod layer_norm;
mod set_item;

use runecoral_model::graph::NodeDef;

use crate::{
    error::OpResult,
    operator::{Kernel, Node},
};

/// A function of a byte. Its option `table` holds the result for each.
pub(crate) const LOOKUP_TABLE: &str = "runecoral.LOOKUP_TABLE";

/// Of a list, an index and an item: the list, with the item in place of that row.
pub(crate) const SET_ITEM: &str = "runecoral.SET_ITEM";

/// Of floats, and optionally a gain and a bias for each column. Its options are `centres`,
/// `epsilon`, the number of `columns` and the result's `shape`.
pub(crate) const LAYER_NORM: &str = "runecoral.LAYER_NORM";

/// Of queries, keys, values and optionally a mask. Its options are `scale`, `beta`, the result's
/// `shape`, the [`AXIS_ORDERS`] and, for a mask of flags, the `replacement` of a masked score.
pub(crate) const ATTENTION: &str = "runecoral.ATTENTION";

/// The options that say how [`ATTENTION`] transposes its queries, keys, values, mask and result.
pub(crate) const AXIS_ORDERS: [&str; 5] = ["queries", "keys", "values", "mask", "result"];

pub(crate) fn find(node: &NodeDef) -> Option<fn(&mut Node) -> OpResult<Kernel>> {
    match &*node.operator {
        _ if node.is_custom => None,
        LOOKUP_TABLE => Some(lookup_table),
        SET_ITEM => Some(set_item::prepare),
        LAYER_NORM => Some(layer_norm::prepare),
        ATTENTION => Some(attention::prepare),
        _ => None,
    }
}

fn lookup_table(node: &mut Node) -> OpResult<Kernel> {
    let table: Vec<u8> = node.option("table")?;
    let table = table
        .try_into()
        .map_err(|_| invalid!("its table should have 256 entries"))?;
    node.set_output_shape(0, node.input(0)?.shape())?;
    Ok(Kernel::table(table))
}
