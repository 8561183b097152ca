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

pub(super) const FORWARD: Direction = Direction {
    input: 0,
    auxiliary: None,
    states: &[18, 19],
};
const FIRST_NORM: usize = 20;
const AUXILIARY_INPUT: usize = 39;

/// The inputs that hold the weights of one direction.
const WEIGHT_COUNT: usize = 17;

/// The place of the projection among the weights of a direction. Its bias follows.
pub(super) const PROJECTION: usize = 15;

/// What a float layer adds to the variance when it normalizes.
pub(super) const NORM_EPSILON: f32 = 1e-8;

/// The input that the weights of a direction start at.
pub(super) fn first_weight(direction_index: usize) -> usize {
    1 + WEIGHT_COUNT * direction_index
}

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
    kernel(node, Sequences::of(node)?, &both_directions(node))
}

pub(super) fn both_directions(node: &Node) -> [Direction; 2] {
    let weights = GateInputs::new(0, GateKind::Forget).auxiliary_weights;
    Direction::both(node, AUXILIARY_INPUT, weights, [&[35, 36], &[37, 38]])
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

/// The positions of a gate's tensors among the inputs.
pub(super) struct GateInputs {
    pub weights: usize,
    pub auxiliary_weights: usize,
    pub recurrent_weights: usize,
    pub peephole: Option<usize>,
    /// Only in a layer with one direction.
    pub norm: usize,
    pub bias: usize,
}

impl GateInputs {
    pub fn new(direction_index: usize, kind: GateKind) -> GateInputs {
        let first = first_weight(direction_index);
        let kind = kind as usize;
        GateInputs {
            weights: first + kind,
            auxiliary_weights: AUXILIARY_INPUT + 1 + 4 * direction_index + kind,
            recurrent_weights: first + 4 + kind,
            peephole: [Some(8), Some(9), None, Some(10)][kind].map(|place| first + place),
            norm: FIRST_NORM + kind,
            bias: first + 11 + kind,
        }
    }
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
        let first = first_weight(direction_index);
        let direction = directions[direction_index];
        let [cells, _] = matrix_size(node.input(first + GateKind::Output as usize)?)?;
        let vector = |index, length| {
            node.optional_input(index)
                .map(|vector| shaped(vector, &[length]))
                .transpose()
        };
        let gate = |kind: GateKind| -> OpResult<_> {
            let inputs = GateInputs::new(direction_index, kind);
            Ok(GateTensors {
                kind,
                input_weights: inputs.weights,
                auxiliary_weights: inputs.auxiliary_weights,
                recurrent_weights: node.input(inputs.recurrent_weights)?,
                peephole: inputs
                    .peephole
                    .map_or(Ok(None), |index| vector(index, cells))?,
                norm: if directions.len() == 1 {
                    vector(inputs.norm, cells)?
                } else {
                    None
                },
                bias: shaped(node.input(inputs.bias)?, &[cells])?,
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
        let projection = node.optional_input(first + PROJECTION);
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
        let projection_bias = vector(first + PROJECTION + 1, width)?;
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
