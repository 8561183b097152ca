//! Control flow, variables and hash tables.

pub(super) mod flow;
mod tables;
mod variables;

use crate::operator::Row;

#[rustfmt::skip]
pub(super) const OPERATORS: &[Row] = &[
    ("ASSIGN_VARIABLE", "any", variables::assign),
    ("CALL_ONCE", "any", flow::call_once),
    ("HASHTABLE", "i64, string", tables::handle),
    ("HASHTABLE_FIND", "i64, string", tables::find),
    ("HASHTABLE_IMPORT", "i64, string", tables::import),
    ("HASHTABLE_LOOKUP", "any, with i32 keys", tables::look_up),
    ("HASHTABLE_SIZE", "i64, string", tables::size),
    ("IF", "any", flow::choose),
    ("READ_VARIABLE", "any", variables::read),
    ("VAR_HANDLE", "any", variables::handle),
    ("WHILE", "any", flow::repeat),
];
