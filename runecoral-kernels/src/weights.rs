//! How weights lie in memory before they are packed.

/// The order of the right operand of a matrix product.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WeightOrder {
    /// `[depth, columns]`
    DepthMajor,
    /// `[columns, depth]`
    ColumnMajor,
}

/// The distances between neighbouring weights along each of their axes.
#[derive(Debug, Clone, Copy)]
pub struct Strides {
    /// Between output channels.
    pub output: usize,
    pub tap: usize,
    /// Between the input channels of a group.
    pub input: usize,
}

impl WeightOrder {
    pub(crate) fn strides(self, depth: usize, columns: usize) -> Strides {
        match self {
            WeightOrder::DepthMajor => Strides {
                output: 1,
                tap: 0,
                input: columns,
            },
            WeightOrder::ColumnMajor => Strides {
                output: depth,
                tap: 0,
                input: 1,
            },
        }
    }
}
