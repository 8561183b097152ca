//! The grids of cells from which YOLO-like detectors predict, and outputs with a row for each.

use crate::tasks::evidence::outline::Outline;

/// The strides of the grids: the usual three, then those of the P6, P2 and tiny variants.
const PYRAMIDS: [&[usize]; 4] = [&[8, 16, 32], &[8, 16, 32, 64], &[4, 8, 16, 32], &[16, 32]];
/// A grid times its strides comes to at most 8 in fractions, and to the input's size in pixels.
const LARGEST_FRACTION: f32 = 12.0;

/// Grids over an input, finest first.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Pyramid {
    input: [usize; 2],
    pub strides: &'static [usize],
}

/// One cell of a grid.
pub struct Cell {
    pub column: f32,
    pub row: f32,
    pub stride: f32,
}

impl Pyramid {
    pub fn all(input: [usize; 2]) -> impl Iterator<Item = Pyramid> {
        PYRAMIDS
            .into_iter()
            .map(move |strides| Pyramid { input, strides })
    }

    /// The pyramid over `input` that has this many cells.
    pub fn with_cells(input: [usize; 2], count: usize) -> Option<Pyramid> {
        Pyramid::all(input).find(|pyramid| pyramid.cell_count() == count)
    }

    /// The number of cells in the grid of one stride.
    pub fn cells_at(&self, stride: usize) -> usize {
        self.input[0].div_ceil(stride) * self.input[1].div_ceil(stride)
    }

    pub fn cell_count(&self) -> usize {
        self.strides
            .iter()
            .map(|&stride| self.cells_at(stride))
            .sum()
    }

    pub fn cells(self) -> impl Iterator<Item = Cell> {
        self.strides.iter().flat_map(move |&stride| {
            let columns = self.input[0].div_ceil(stride);
            (0..self.cells_at(stride)).map(move |index| Cell {
                column: (index % columns) as f32,
                row: (index / columns) as f32,
                stride: stride as f32,
            })
        })
    }

    pub fn input_size(&self) -> [f32; 2] {
        self.input.map(|length| length as f32)
    }
}

/// An output with the same numbers for each box.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Table {
    pub output: usize,
    pub rows: usize,
    pub fields: usize,
    /// Whether one field of all rows is contiguous, rather than all fields of one row.
    pub fields_first: bool,
}

impl Table {
    /// Both ways to read output `output`, if it has two axes besides the batch.
    pub fn readings(outline: &Outline, output: usize) -> Vec<Table> {
        let table = |rows, fields, fields_first| Table {
            output,
            rows,
            fields,
            fields_first,
        };
        match outline.shapes[output][..] {
            [1, first, second] => vec![table(second, first, true), table(first, second, false)],
            _ => Vec::new(),
        }
    }

    /// The fields of one row, by their position.
    #[inline]
    pub fn row<'a>(
        &self,
        outputs: &'a [Vec<f32>],
        row: usize,
    ) -> impl Fn(usize) -> f32 + Copy + use<'a> {
        let (start, step) = if self.fields_first {
            (row, self.rows)
        } else {
            (row * self.fields, 1)
        };
        let values = &outputs[self.output][start..];
        move |field| values[field * step]
    }
}

/// What an output's x and y count.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Unit {
    Fraction,
    Pixel,
}

impl Unit {
    /// Ultralytics divides by the input's size when it exports; other converters leave pixels.
    pub fn of(outline: &Outline, tensor: Option<usize>) -> Unit {
        match tensor {
            Some(tensor) if outline.back.magnitude(tensor) > LARGEST_FRACTION => Unit::Pixel,
            _ => Unit::Fraction,
        }
    }

    /// The input's width and height in this unit.
    pub fn extent(self, outline: &Outline) -> [f32; 2] {
        match self {
            Unit::Fraction => [1.0; 2],
            Unit::Pixel => outline.layout.size.map(|length| length as f32),
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Unit::Fraction => "fractions",
            Unit::Pixel => "pixels",
        }
    }
}
