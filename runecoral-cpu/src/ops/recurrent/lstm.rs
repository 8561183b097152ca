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

pub(super) fn one_way(node: &mut Node) -> OpResult<Kernel> {
    kernel(node, Sequences::of(node)?, &[FORWARD])
}

pub(super) fn two_way(node: &mut Node) -> OpResult<Kernel> {
    node.input(0)?.of_type(Float32)?;
    let has_weights = node
        .optional_input(AUXILIARY_INPUT + 1 + Role::Forget as usize)
        .is_some();
    kernel(
        node,
        Sequences::of(node)?,
        &Direction::both(node, AUXILIARY_INPUT, has_weights, [&[35, 36], &[37, 38]]),
    )
}

fn kernel(node: &mut Node, sequences: Sequences, directions: &[Direction]) -> OpResult<Kernel> {
    let is_float = node.input(0)?.of_types(&[Float32, Int8])?.element_type() == Float32;
    sequence::kernel(node, sequences, directions, &|node, way| {
        let parts = Parts::new(node, sequences, directions, way)?;
        Ok(if is_float {
            Box::new(FloatLstm::new(node, &parts)?)
        } else {
            Box::new(IntegerLstm::new(node, &parts)?)
        })
    })
}

/// What a gate does, in the order of the operator's inputs.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    Input,
    Forget,
    Candidate,
    Output,
}

/// The tensors of one gate. Its vectors have one element for each cell.
pub(super) struct GateParts<'a> {
    pub role: Role,
    pub input_weights: usize,
    pub auxiliary_weights: usize,
    pub recurrent_weights: Operand<'a>,
    pub peephole: Option<Operand<'a>>,
    pub norm: Option<Operand<'a>>,
    pub bias: Operand<'a>,
}

/// The tensors of one direction.
pub(super) struct Parts<'a> {
    pub sequences: Sequences,
    pub direction: Direction,
    pub cells: usize,
    pub width: usize,
    /// The candidate, output, forget and input gates. Without the last, the cells admit as much as
    /// they forget.
    pub gates: Vec<GateParts<'a>>,
    pub projection: Option<Operand<'a>>,
    pub projection_bias: Option<Operand<'a>>,
    pub states: [Operand<'a>; 2],
    pub cell_clip: f32,
    pub projection_clip: f32,
}

impl<'a> Parts<'a> {
    fn new(
        node: &Node<'a>,
        sequences: Sequences,
        directions: &[Direction],
        way: usize,
    ) -> OpResult<Parts<'a>> {
        let (first, direction) = (1 + WEIGHT_COUNT * way, directions[way]);
        let [cells, _] = matrix_size(node.input(first + Role::Output as usize)?)?;
        let vector = |index, length| {
            node.optional_input(index)
                .map(|vector| shaped(vector, &[length]))
                .transpose()
        };
        let gate = |role: Role| {
            let peephole = [Some(8), Some(9), None, Some(10)][role as usize];
            Ok(GateParts {
                role,
                input_weights: first + role as usize,
                auxiliary_weights: AUXILIARY_INPUT + 1 + 4 * way + role as usize,
                recurrent_weights: node.input(first + 4 + role as usize)?,
                peephole: peephole.map_or(Ok(None), |index| vector(first + index, cells))?,
                norm: if directions.len() == 1 {
                    vector(FIRST_NORM + role as usize, cells)?
                } else {
                    None
                },
                bias: shaped(node.input(first + 11 + role as usize)?, &[cells])?,
            })
        };
        let roles = [Role::Candidate, Role::Output, Role::Forget].into_iter();
        let gates: Vec<_> = roles
            .chain(node.optional_input(first).map(|_| Role::Input))
            .map(gate)
            .collect::<OpResult<_>>()?;
        ensure!(
            gates
                .iter()
                .all(|gate| gate.norm.is_some() == gates[0].norm.is_some()),
            "only some gates are normalized"
        );

        let (width, projection) = (
            depth(gates[0].recurrent_weights),
            node.optional_input(first + 15),
        );
        ensure!(
            width > 0 && (projection.is_some() || width == cells),
            "{cells} cells cannot give {width} features"
        );
        let states = [
            node.input(direction.states[0])?,
            node.input(direction.states[1])?,
        ];
        check_state(states[0], sequences, width).and(check_state(states[1], sequences, cells))?;
        let (cell_clip, projection_clip) = (node.option("cell_clip")?, node.option("proj_clip")?);
        let projection_bias = vector(first + 16, width)?;
        Ok(Parts {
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
