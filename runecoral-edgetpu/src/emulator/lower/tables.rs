//! Functions of one byte, which cost nothing until a layer reads them.
//!
//! A copy is the identity and vanishes. A chain of them is one table, and so is a function of two
//! bytes that come from the same one, such as `x × logistic(x)`.

use runecoral_cpu::operator::check_interrupt;
use runecoral_model::error::GraphError;

use crate::emulator::{
    graph::Graph,
    value::{BufferId, Byte},
};

/// Applies one function to many bytes.
pub struct Tabulator<'a> {
    function: &'a dyn Fn(u8, u8) -> u8,
    /// Pairs of buffers, each with the buffer of the function's values.
    known: Vec<([BufferId; 2], BufferId)>,
}

impl<'a> Tabulator<'a> {
    pub fn new(function: &'a dyn Fn(u8, u8) -> u8) -> Tabulator<'a> {
        Tabulator {
            function,
            known: Vec::new(),
        }
    }

    /// The function of two bytes, unless they vary independently.
    #[inline]
    pub fn apply(
        &mut self,
        a: Byte,
        b: Byte,
        graph: &mut Graph,
    ) -> Result<Option<Byte>, GraphError> {
        if a.is_unwritten() || b.is_unwritten() {
            return Ok(Some(Byte::UNWRITTEN));
        }
        if !a.is_variable() || !b.is_variable() {
            let values = a.value().zip(b.value());
            return Ok(values.map(|(a, b)| Byte::constant((self.function)(a, b))));
        }
        if a.offset() != b.offset() {
            return Ok(None);
        }
        let pair = [a.buffer(), b.buffer()];
        let buffer = match self.known.iter().rfind(|(known, _)| *known == pair) {
            Some(&(_, buffer)) => Some(buffer),
            None => self.tabulate(pair, graph)?,
        };
        Ok(buffer.map(|buffer| Byte::variable(buffer, a.offset())))
    }

    /// For a function that ignores its second operand.
    #[inline]
    pub fn map(&mut self, byte: Byte, graph: &mut Graph) -> Result<Byte, GraphError> {
        Ok(self.apply(byte, byte, graph)?.unwrap_or(Byte::UNWRITTEN))
    }

    fn tabulate(
        &mut self,
        [a, b]: [BufferId; 2],
        graph: &mut Graph,
    ) -> Result<Option<BufferId>, GraphError> {
        const REMEMBERED: usize = 64;
        let root = graph.buffers[a].root;
        if graph.buffers[b].root != root {
            return Ok(None);
        }
        let entry =
            |byte: usize| (self.function)(graph.seen(a, byte as u8), graph.seen(b, byte as u8));
        let buffer = graph.mapped(root, std::array::from_fn(entry))?;
        if self.known.len() == REMEMBERED {
            check_interrupt()?;
            self.known.clear();
        }
        self.known.push(([a, b], buffer));
        Ok(Some(buffer))
    }
}
