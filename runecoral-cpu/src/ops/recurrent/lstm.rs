//! The LSTM operators, and which of their many inputs is which.

use runecoral_model::tensor::ElementType::{Float32, Int8};

use super::{
    lstm_basic,
    lstm_float::FloatLstm,
    lstm_integer::IntegerLstm,
    sequence,
    sequence::{Direction, Sequences, check_state, depth},
    weights::{matrix_size, shaped},
};
use crate::{
    error::OpResult,
    operator::{Kernel, Node, Operand},
};

const FORWARD: Direction = Direction {
    input: 0,
    auxiliary: None,
    states: &[18, 19],
};
const FIRST_NORM: usize = 20;
const AUXILIARY_INPUT: usize = 39;

/// The inputs that hold the weights of one direction.
const WEIGHT_COUNT: usize = 17;

pub(super) fn single_step(node: &mut Node) -> OpResult<Kernel> {
    match node.option("kernel_type")? {
        0 => kernel(node, Sequences::single_step(node)?, &[FORWARD]),
        1 => lstm_basic::prepare(node),
        other => Err(unsupported!("the kernel type {other}")),
    }
}

pub(super) fn unidirectional(node: &mut Node) -> OpResult<Kernel> {
    kernel(node, Sequences::of(node)?, &[FORWARD])
}

pub(super) fn bidirectional(node: &mut Node) -> OpResult<Kernel> {
    node.input(0)?.of_type(Float32)?;
    let weights = AUXILIARY_INPUT + 1 + GateKind::Forget as usize;
    let directions = Direction::both(node, AUXILIARY_INPUT, weights, [&[35, 36], &[37, 38]]);
    kernel(node, Sequences::of(node)?, &directions)
}

fn kernel(node: &mut Node, sequences: Sequences, directions: &[Direction]) -> OpResult<Kernel> {
    let is_float = node.input(0)?.of_types(&[Float32, Int8])?.element_type() == Float32;
    sequence::kernel(node, sequences, directions, &|node, direction_index| {
        let tensors = LstmTensors::new(node, sequences, directions, direction_index)?;
        Ok(if is_float {
            Box::new(FloatLstm::new(node, &tensors)?)
        } else {
            Box::new(IntegerLstm::new(node, &tensors)?)
        })
    })
}

/// What a gate does, in the order of the operator's inputs.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum GateKind {
    Input,
    Forget,
    Candidate,
    Output,
}

/// The tensors of one gate. Its vectors have one element for each cell.
pub(super) struct GateTensors<'a> {
    pub kind: GateKind,
    pub input_weights: usize,
    pub auxiliary_weights: usize,
    pub recurrent_weights: Operand<'a>,
    pub peephole: Option<Operand<'a>>,
    pub norm: Option<Operand<'a>>,
    pub bias: Operand<'a>,
}

/// The tensors of one direction.
pub(super) struct LstmTensors<'a> {
    pub sequences: Sequences,
    pub direction: Direction,
    pub cells: usize,
    pub width: usize,
    /// The candidate, output, forget and input gates. Without the last, the cells admit as much as
    /// they forget.
    pub gates: Vec<GateTensors<'a>>,
    pub projection: Option<Operand<'a>>,
    pub projection_bias: Option<Operand<'a>>,
    pub states: [Operand<'a>; 2],
    pub cell_clip: f32,
    pub projection_clip: f32,
}

impl<'a> LstmTensors<'a> {
    fn new(
        node: &Node<'a>,
        sequences: Sequences,
        directions: &[Direction],
        direction_index: usize,
    ) -> OpResult<LstmTensors<'a>> {
        let first = 1 + WEIGHT_COUNT * direction_index;
        let direction = directions[direction_index];
        let [cells, _] = matrix_size(node.input(first + GateKind::Output as usize)?)?;
        let vector = |index, length| {
            node.optional_input(index)
                .map(|vector| shaped(vector, &[length]))
                .transpose()
        };
        let gate = |kind: GateKind| -> OpResult<_> {
            let peephole = [Some(8), Some(9), None, Some(10)][kind as usize];
            Ok(GateTensors {
                kind,
                input_weights: first + kind as usize,
                auxiliary_weights: AUXILIARY_INPUT + 1 + 4 * direction_index + kind as usize,
                recurrent_weights: node.input(first + 4 + kind as usize)?,
                peephole: peephole.map_or(Ok(None), |index| vector(first + index, cells))?,
                norm: if directions.len() == 1 {
                    vector(FIRST_NORM + kind as usize, cells)?
                } else {
                    None
                },
                bias: shaped(node.input(first + 11 + kind as usize)?, &[cells])?,
            })
        };
        let mut gates = Vec::new();
        for kind in [
            GateKind::Candidate,
            GateKind::Output,
            GateKind::Forget,
            GateKind::Input,
        ] {
            if kind != GateKind::Input || node.optional_input(first).is_some() {
                gates.push(gate(kind)?);
            }
        }
        ensure!(
            gates
                .iter()
                .all(|gate| gate.norm.is_some() == gates[0].norm.is_some()),
            "only some gates are normalized"
        );

        let width = depth(gates[0].recurrent_weights);
        let projection = node.optional_input(first + 15);
        ensure!(
            width > 0 && (projection.is_some() || width == cells),
            "{cells} cells cannot give {width} features"
        );
        let states = [
            node.input(direction.states[0])?,
            node.input(direction.states[1])?,
        ];
        check_state(states[0], sequences, width)?;
        check_state(states[1], sequences, cells)?;
        let cell_clip = node.option("cell_clip")?;
        let projection_clip = node.option("proj_clip")?;
        let projection_bias = vector(first + 16, width)?;
        Ok(LstmTensors {
            sequences,
            direction,
            cells,
            width,
            gates,
            projection,
            projection_bias,
            states,
            cell_clip,
            projection_clip,
        })
    }
}
