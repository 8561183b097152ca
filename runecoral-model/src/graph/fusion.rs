//! The work that rewrites move into a convolution or a matrix product from its neighbours.

use runecoral_kernels::float::Activation;

/// A function of an 8-bit value: the result for each byte.
pub type LookupTable = [u8; 256];

/// What a node does besides its operator's work. A `.tflite` file cannot say this.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Fusion {
    /// Zeros before and after the rows, and then the columns, of the first input.
    pub padding: [[usize; 2]; 2],
    /// What each result goes through, in order, before it is stored.
    pub epilogue: Vec<EpilogueOp>,
    /// With an epilogue, the tensor that the operator itself would write. It only carries a type
    /// and a quantization.
    pub unfused_output: Option<usize>,
}

/// One operation of an epilogue.
#[derive(Debug, Clone, PartialEq)]
pub enum EpilogueOp {
    /// Adds the floats of the input [`ADDEND`](Self::ADDEND), which may lack the last channels.
    Add,
    /// Applies a function to each float.
    Activation(Activation),
    /// Looks each byte up.
    Lookup(Box<LookupTable>),
}

impl EpilogueOp {
    /// The input that follows a layer's image, weights and bias.
    pub const ADDEND: usize = 3;
}
