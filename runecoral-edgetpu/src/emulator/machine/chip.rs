//! Everything that instructions change.

use std::collections::VecDeque;

use runecoral_model::error::GraphError;

use super::{
    host::Host,
    tile::{Queue, Tile},
};
use crate::emulator::{
    allowance::Allowance,
    lower::lowering::Lowering,
    value::{Byte, Row, Word},
};

pub const TILES: usize = 16;
pub const SCALAR_WORDS: usize = 1 << 15;

pub struct Chip<'a> {
    pub tiles: Vec<Tile>,
    pub host: Host<'a>,
    pub feeds: Feeds,
    pub scalar_memory: Vec<Word>,
    /// Takes the arithmetic that has to wait for real inputs.
    pub lowering: Lowering,
    pub allowance: Allowance,
}

/// The scalar core's end of the ring.
#[derive(Default)]
pub struct Feeds {
    /// The inputs that the latest pop took.
    pub popped: Vec<Byte>,
    /// Where the latest infeed of them ended, in its units.
    pub inputs_fed: usize,
    pub parameters_fed: usize,
    pub inlet: Queue<Row>,
    /// What each outfeed left for an infeed.
    pub loopback: VecDeque<Vec<Byte>>,
    /// Outfeeds that have been issued and have not run.
    pub waiting_outfeeds: usize,
}

impl<'a> Chip<'a> {
    pub fn new(lowering: Lowering, allowance: Allowance) -> Chip<'a> {
        Chip {
            tiles: (0..TILES).map(|_| Tile::new()).collect(),
            host: Host::default(),
            feeds: Feeds::default(),
            scalar_memory: vec![[Byte::UNWRITTEN; 4]; SCALAR_WORDS],
            lowering,
            allowance,
        }
    }

    /// Ends what lasts from one barrier to the next.
    pub fn end_phase(&mut self) -> Result<(), GraphError> {
        let mut tiles = self.tiles.iter_mut();
        tiles.try_for_each(|tile| tile.end_phase(&self.allowance))
    }

    pub fn check_drained(&mut self) -> Result<(), GraphError> {
        self.end_phase()?;
        self.tiles.iter().try_for_each(Tile::check_spline_used)?;
        if let Some(place) = self.tiles.iter().find_map(Tile::unread) {
            return Err(invalid!("it leaves data unread on {place}"));
        }
        ensure!(
            self.feeds.inlet.is_empty() && self.feeds.loopback.is_empty(),
            "it leaves data unread in the scalar core"
        );
        ensure!(
            self.host.is_drained(),
            "it leaves a transfer with the host unfinished"
        );
        Ok(())
    }
}
