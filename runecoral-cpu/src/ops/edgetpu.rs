//! The name of the node that the Edge TPU compiler writes. Whatever runs it takes this one's place.

use runecoral_model::schema::EDGETPU_OP;

use crate::operator::Row;

pub(super) const OPERATORS: &[Row] = &[(EDGETPU_OP, "as compiled", |_| {
    Err(invalid!("only an Edge TPU can run it"))
})];
