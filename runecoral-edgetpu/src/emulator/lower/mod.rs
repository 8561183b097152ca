//! Recognises what each tile's tensor operation computes, and adds it to the graph.
//!
//! Each form is recognised by what is true of its operands, never by what a compiler is known to
//! emit, so it is exact for whatever matches. The rest goes to the plain loop.

mod channelwise;
mod dense;
mod elementwise;
mod filter;
mod general;
pub mod lowering;
pub mod operands;
mod tables;
