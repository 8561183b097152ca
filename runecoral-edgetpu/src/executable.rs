//! Reads the executables in a compiled node's custom options.
//!
//! The options are a FlexBuffers map that holds a package, which holds the executables. Both are
//! FlatBuffers, whose slots are those of `executable.fbs` in libedgetpu. Every offset is checked,
//! and instructions and parameters are borrowed.

use runecoral_model::{
    error::GraphError,
    flatbuffer::{FlatBuffer, Table},
    options::Options,
};

/// The key of the package in the custom options.
const PACKAGE_KEY: &str = "4";

/// The executables of one compiled node. There is at most one of each kind.
#[derive(Debug, Clone)]
pub struct Package<'a> {
    /// In the order that they are stored.
    pub executables: Vec<Executable<'a>>,
}

impl<'a> Package<'a> {
    /// Reads the custom options of an `edgetpu-custom-op`.
    pub fn read(custom_options: &'a [u8]) -> Result<Package<'a>, GraphError> {
        let package = Options::bytes_in_flexbuffer(custom_options, PACKAGE_KEY)
            .ok_or_else(|| invalid!("its custom options hold no Edge TPU package"))?;
        let several = &package[FlatBuffer::new(package).root()?.range(1, 1)?];
        let mut executables: Vec<Executable> = Vec::new();
        for range in FlatBuffer::new(several).root()?.string_ranges(0)? {
            let executable = Executable::read(&several[range])?;
            let kind = executable.kind;
            ensure!(
                executables.iter().all(|other| other.kind != kind),
                "its package holds two executables of the kind {kind:?}"
            );
            executables.push(executable);
        }
        Ok(Package { executables })
    }

    /// The executables that a first inference runs, in order. The last has the inputs and outputs.
    pub fn in_running_order(&self) -> Result<Vec<&Executable<'a>>, GraphError> {
        let of_kind = |kind: Kind| self.executables.iter().find(|each| each.kind == kind);
        let required = |kind: Kind| {
            of_kind(kind).ok_or_else(|| invalid!("its package has no executable for {kind:?}"))
        };
        match of_kind(Kind::ExecutionOnly) {
            Some(execution) => Ok(vec![required(Kind::ParameterCaching)?, execution]),
            None => Ok(vec![required(Kind::StandAlone)?]),
        }
    }
}

/// What an executable is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// It loads its parameters in every inference.
    StandAlone,
    /// It only leaves parameters in the chip's memory.
    ParameterCaching,
    /// It relies on the parameters that were left there.
    ExecutionOnly,
}

/// One program for the chip, with its weights.
#[derive(Debug, Clone)]
pub struct Executable<'a> {
    /// What it is for.
    pub kind: Kind,
    /// The samples that one run takes.
    pub batch_size: usize,
    /// The instructions, in the pieces that are sent to the chip.
    pub chunks: Vec<Chunk<'a>>,
    /// Weights, biases and scales, in the chip's layout.
    pub parameters: &'a [u8],
    /// The host memory in which it keeps intermediate results.
    pub scratch_bytes: usize,
    /// What it reads.
    pub inputs: Vec<Layer>,
    /// What it writes.
    pub outputs: Vec<Layer>,
}

impl<'a> Executable<'a> {
    fn read(bytes: &'a [u8]) -> Result<Executable<'a>, GraphError> {
        let buffer = FlatBuffer::new(bytes);
        let root = buffer.root()?;
        let kind = match root.scalar::<i16>(13)? {
            0 => Kind::StandAlone,
            1 => Kind::ParameterCaching,
            2 => Kind::ExecutionOnly,
            other => return Err(unsupported!("an executable of type {other}")),
        };
        let mut chunks = Vec::new();
        for chunk in root.tables(5)? {
            chunks.push(Chunk {
                instructions: &bytes[chunk.range(0, 1)?],
                relocations: read_each(&chunk, 1, Relocation::read)?,
            });
        }
        Ok(Executable {
            kind,
            batch_size: size(&root, 3)?,
            chunks,
            parameters: &bytes[root.range(6, 1)?],
            scratch_bytes: size(&root, 4)?,
            inputs: read_each(&root, 8, Layer::read)?,
            outputs: read_each(&root, 9, Layer::read)?,
        })
    }
}

/// A run of instructions.
#[derive(Debug, Clone)]
pub struct Chunk<'a> {
    /// Words of 128 bits, little-endian.
    pub instructions: &'a [u8],
    /// Where the driver writes addresses into them.
    pub relocations: Vec<Relocation>,
}

/// A 32-bit operand that receives half of a host buffer's address.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Relocation {
    /// The operand's first bit in its chunk.
    pub bit: usize,
    /// Whose address it receives.
    pub buffer: HostBuffer,
    /// Which half of it.
    pub half: Half,
}

impl Relocation {
    fn read(table: &Table) -> Result<Relocation, GraphError> {
        let meta = table
            .table(0)?
            .ok_or_else(|| invalid!("a relocation names no buffer"))?;
        let buffer = match meta.scalar::<i16>(0)? {
            0 => HostBuffer::Output(meta.text(2)?),
            1 => HostBuffer::Input(meta.text(2)?),
            2 => HostBuffer::Parameters,
            3 => HostBuffer::Scratch,
            other => return Err(unsupported!("a host buffer of kind {other}")),
        };
        let half = match meta.scalar::<i16>(3)? {
            0 => Half::Lower,
            _ => Half::Upper,
        };
        Ok(Relocation {
            bit: size(table, 1)?,
            buffer,
            half,
        })
    }
}

/// Memory of the host that a program transfers to or from.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum HostBuffer {
    /// The output layer of this name.
    Output(String),
    /// The input layer of this name.
    Input(String),
    /// The executable's parameters.
    Parameters,
    /// Its intermediate results.
    Scratch,
}

/// Half of a 64-bit address.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Half {
    /// Bits 0 to 31.
    Lower,
    /// Bits 32 to 63.
    Upper,
}

/// An input or output of an executable.
#[derive(Debug, Clone, PartialEq)]
pub struct Layer {
    /// The name of its tensor.
    pub name: String,
    /// The bytes that are transferred, with padding.
    pub padded_bytes: usize,
    /// Height, width and depth.
    pub shape: [usize; 3],
    /// A member of libedgetpu's `DataType`.
    pub data_type: i16,
    /// How many times one inference transfers it.
    pub executions: usize,
    /// For an output, where each pixel arrives.
    pub layout: Option<Layout>,
}

impl Layer {
    fn read(table: &Table) -> Result<Layer, GraphError> {
        const OUTPUT_LAYER: u8 = 1;
        let mut layout = None;
        if table.scalar::<u8>(7)? == OUTPUT_LAYER
            && let Some(output) = table.table(8)?
        {
            layout = output.table(0)?.as_ref().map(Layout::read).transpose()?;
        }
        Ok(Layer {
            name: table.text(0)?,
            padded_bytes: size(table, 1)?,
            shape: [size(table, 2)?, size(table, 3)?, size(table, 4)?],
            data_type: table.scalar(6)?,
            executions: table.scalar_or::<u32>(9, 1)? as usize,
            layout,
        })
    }
}

/// Where the pixels of an output lie, since it arrives tile by tile.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Layout {
    tile_of_row: Vec<i32>,
    tile_of_column: Vec<i32>,
    tile_offsets: Vec<i32>,
    column_offsets: Vec<i32>,
    rows_in_tile: Vec<i32>,
    row_sizes: Vec<i32>,
}

impl Layout {
    fn read(table: &Table) -> Result<Layout, GraphError> {
        Ok(Layout {
            tile_of_row: table.vector(0)?,
            tile_of_column: table.vector(1)?,
            tile_offsets: table.vector(2)?,
            column_offsets: table.vector(3)?,
            rows_in_tile: table.vector(4)?,
            row_sizes: table.vector(5)?,
        })
    }

    /// The offset of a pixel's first byte, unless the layout has no such pixel.
    pub fn offset(&self, y: usize, x: usize) -> Option<usize> {
        let item = |list: &[i32], index: usize| usize::try_from(*list.get(index)?).ok();
        let tile = item(&self.tile_of_row, y)? + item(&self.tile_of_column, x)?;
        item(&self.rows_in_tile, y)?
            .checked_mul(item(&self.row_sizes, x)?)?
            .checked_add(item(&self.tile_offsets, tile)?)?
            .checked_add(item(&self.column_offsets, x)?)
    }
}

fn size(table: &Table, slot: u16) -> Result<usize, GraphError> {
    let number: i32 = table.scalar(slot)?;
    usize::try_from(number).map_err(|_| invalid!("its executable has a size of {number}"))
}

fn read_each<T>(
    table: &Table,
    slot: u16,
    read: fn(&Table) -> Result<T, GraphError>,
) -> Result<Vec<T>, GraphError> {
    table.tables(slot)?.iter().map(read).collect()
}
