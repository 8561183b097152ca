//! Control flow, variables and hash tables.

pub(super) mod flow;
mod hashtable;
mod subgraphs;
pub(super) mod traced;
mod variables;

use crate::operator::Row;

#[rustfmt::skip]
pub(super) const OPERATORS: &[Row] = &[
    ("ASSIGN_VARIABLE", "any", variables::assign),
    ("CALL_ONCE", "any", flow::call_once),
    ("HASHTABLE", "i64, string", hashtable::handle),
    ("HASHTABLE_FIND", "i64, string", hashtable::find),
    ("HASHTABLE_IMPORT", "i64, string", hashtable::import),
    ("HASHTABLE_LOOKUP", "any, with i32 keys", hashtable::look_up),
    ("HASHTABLE_SIZE", "i64, string", hashtable::size),
    ("IF", "any", flow::if_else),
    ("READ_VARIABLE", "any", variables::read),
    ("VAR_HANDLE", "any", variables::handle),
    ("WHILE", "any", flow::while_loop),
];
