//! Checks that a compiled model holds its twin's filters and biases.
//!
//! The compiler keeps them nearly unchanged, in [cells](super::cells). docs/fallback.md has the
//! method and what it cannot see.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;
use runecoral_model::{
    error::GraphError,
    file::ModelFile,
    graph::{Graph, NodeDef},
    limits,
    schema::EDGETPU_OP,
    tensor::{ElementType, TensorInfo},
    text::Printable,
};

use super::cells::{CELL_BYTES, CellSet, Encoding, Layout};
use crate::executable::Package;

/// The operators whose weights have a known layout.
const LAYERS: [&str; 4] = [
    "CONV_2D",
    "DEPTHWISE_CONV_2D",
    "FULLY_CONNECTED",
    "UNIDIRECTIONAL_SEQUENCE_LSTM",
];
/// Converting a network again changes up to a third of a tensor, and training changes all of it.
const MAX_LOST_SHARE: f64 = 0.5;
/// How far to look back for the shape that a dense layer's input had.
const MAX_RESHAPES: usize = 8;
/// The most memory that a [`CellSet`] takes for each cell.
const SET_BYTES_PER_CELL: usize = 24;

/// Whether a twin can stand in for a compiled model.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Verdict {
    /// The compiled model has every weight of the twin.
    Match,
    /// Some weights differ, as when one network is converted twice. It is used, with a warning.
    Close,
    /// Its weights cannot all be compared, as with a float twin. It is used, with a warning.
    Unverified,
    /// Neither model has weights. It is used.
    NoWeights,
    /// Over half of some tensor differs: it is another network, or from another training. It is
    /// used only if it is trusted.
    Mismatch,
    /// It is damaged or compiled, or has other inputs or outputs. It is never used.
    Unfit,
}

impl std::fmt::Display for Verdict {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(match self {
            Verdict::Match => "match",
            Verdict::Close => "close",
            Verdict::Unverified => "unverified",
            Verdict::NoWeights => "no weights",
            Verdict::Mismatch => "mismatch",
            Verdict::Unfit => "unfit",
        })
    }
}

/// The verdict on a twin's weights, and the reason for it. The time is linear in the size of the
/// files, and the memory is within the compiled model's `Limits::tensor_bytes`.
pub fn compare_weights(compiled: &ModelFile, twin: &ModelFile) -> (Verdict, String) {
    try_compare(compiled, twin).unwrap_or_else(|error| {
        let reason = format!("its weights cannot be compared with the compiled model's: {error}");
        (Verdict::Unverified, reason)
    })
}

fn try_compare(compiled: &ModelFile, twin: &ModelFile) -> Result<(Verdict, String), GraphError> {
    let mut allowance = Allowance::for_files(compiled, twin);
    let on_cpu = weights_of(compiled);
    let of_twin = weights_of(twin);
    let parameters = parameters_of(compiled, &mut allowance);
    if of_twin.is_empty() {
        let has_parameters = parameters.iter().flatten().any(|bytes| !bytes.is_empty());
        return Ok(if has_parameters || !on_cpu.is_empty() {
            let reason = "it has no weights that can be compared";
            (Verdict::Unverified, reason.to_owned())
        } else {
            (Verdict::NoWeights, "neither model has any".to_owned())
        });
    }
    let cells = collect_cells(compiled, &parameters?, &on_cpu, &mut allowance)?;

    let forms: HashSet<_> = on_cpu.iter().map(Weights::form).collect();
    let is_comparable =
        |weights: &&Weights| weights.is_integer() || forms.contains(&weights.form());
    // An unrolled network uses one tensor in many layers.
    let mut known = HashMap::new();
    let mut losses = Vec::new();
    for weights in of_twin.iter().filter(is_comparable) {
        let mut least = 1.0f64;
        for &layout in &weights.layouts {
            let key = (weights.bytes.as_ptr_range(), layout);
            let share = match known.get(&key) {
                Some(&share) => share,
                None => {
                    allowance.spend(weights.bytes.len())?;
                    cells.lost_share(weights.bytes, layout)
                }
            };
            known.insert(key, share);
            least = least.min(share);
        }
        losses.push((least, weights.info));
    }
    Ok(judge(&losses, of_twin.len() - losses.len()))
}

fn judge(losses: &[(f64, &TensorInfo)], skipped: usize) -> (Verdict, String) {
    let compared = losses.len();
    let differing = losses.iter().filter(|(share, _)| *share > 0.0);
    if let Some((share, tensor)) = differing.clone().max_by(|a, b| a.0.total_cmp(&b.0)) {
        let name: String = tensor.name().chars().take(80).collect();
        let reason = format!(
            "{} of its {compared} weight tensors differ from the compiled model's, and \"{}\" \
             most, in {:.2}% of its weights",
            differing.count(),
            Printable(&name),
            100.0 * share
        );
        return if *share > MAX_LOST_SHARE {
            (Verdict::Mismatch, reason)
        } else {
            (Verdict::Close, reason)
        };
    }
    if skipped > 0 {
        let reason = format!(
            "{skipped} of its weight tensors are of a type that cannot be compared, and \
             {compared} match"
        );
        return (Verdict::Unverified, reason);
    }
    let reason = format!("the compiled model has all {compared} of its weight tensors");
    (Verdict::Match, reason)
}

/// The bytes that may still be read. A small file can refer to one buffer in countless ways.
struct Allowance(usize);

impl Allowance {
    fn for_files(compiled: &ModelFile, twin: &ModelFile) -> Allowance {
        let size = compiled.bytes.len().saturating_add(twin.bytes.len());
        Allowance(size.saturating_mul(4).saturating_add(1 << 20))
    }

    fn spend(&mut self, bytes: usize) -> Result<(), GraphError> {
        let left = self.0.checked_sub(bytes);
        self.0 = left.ok_or_else(|| invalid!("its tensors repeat the same data endlessly"))?;
        Ok(())
    }
}

/// The parameters of every executable of every compiled node.
fn parameters_of<'a>(
    compiled: &'a ModelFile,
    allowance: &mut Allowance,
) -> Result<Vec<&'a [u8]>, GraphError> {
    let nodes = compiled.def.graphs.iter().flat_map(|graph| &graph.nodes);
    let mut parameters = Vec::new();
    for node in nodes.filter(|node| &*node.operator == EDGETPU_OP) {
        allowance.spend(node.custom_options.len())?;
        let package = Package::read(&node.custom_options)?;
        parameters.extend(package.executables.iter().map(|each| each.parameters));
    }
    Ok(parameters)
}

/// The cells of the compiled nodes, and those that the layers left on the CPU would make.
fn collect_cells(
    compiled: &ModelFile,
    parameters: &[&[u8]],
    on_cpu: &[Weights],
    allowance: &mut Allowance,
) -> Result<CellSet, GraphError> {
    let tensors = on_cpu
        .iter()
        .map(|weights| (weights.bytes, weights.layouts[0]))
        .unique_by(|(bytes, layout)| (bytes.as_ptr_range(), *layout))
        .collect_vec();
    for (bytes, _) in &tensors {
        allowance.spend(bytes.len())?;
    }
    let count = parameters
        .iter()
        .map(|bytes| bytes.len() / CELL_BYTES)
        .chain(tensors.iter().map(|(_, layout)| layout.cell_count()))
        .fold(0, usize::saturating_add);
    let memory = count.saturating_mul(SET_BYTES_PER_CELL);
    let limit = compiled.limits.tensor_bytes;
    limits::check("bytes of fingerprints", memory, "tensor_bytes", limit)?;
    let mut cells = CellSet::with_capacity(count)
        .ok_or_else(|| GraphError::TooLarge(format!("there is no memory for {memory} bytes")))?;
    for bytes in parameters {
        cells.add_parameters(bytes);
    }
    for (bytes, layout) in tensors {
        cells.add_tensor(bytes, layout);
    }
    Ok(cells)
}

/// A constant filter or bias.
struct Weights<'a> {
    info: &'a TensorInfo,
    bytes: &'a [u8],
    /// Those that the compiler may have chosen, the usual one first.
    layouts: Vec<Layout>,
}

impl<'a> Weights<'a> {
    fn form(&self) -> (ElementType, &'a [usize]) {
        (self.info.element_type(), self.info.shape())
    }

    fn is_integer(&self) -> bool {
        use ElementType::{Int8, Int32, UInt8};
        matches!(self.info.element_type(), UInt8 | Int8 | Int32)
    }
}

fn weights_of(model: &ModelFile) -> Vec<Weights<'_>> {
    let mut weights = Vec::new();
    for graph in &model.def.graphs {
        let reshapes = Reshapes::of(graph);
        let is_layer = |node: &&NodeDef| !node.is_custom && LAYERS.contains(&&*node.operator);
        for node in graph.nodes.iter().filter(is_layer) {
            for &id in node.inputs.iter().skip(1).flatten() {
                let info = &graph.tensors[id].info;
                let data = graph.tensors[id].data.as_deref();
                if let Some(bytes) = data.filter(|bytes| !bytes.is_empty()) {
                    weights.push(Weights {
                        info,
                        bytes,
                        layouts: layouts(node, info, bytes.len(), &reshapes),
                    });
                }
            }
        }
    }
    weights
}

fn layouts(node: &NodeDef, info: &TensorInfo, bytes: usize, reshapes: &Reshapes) -> Vec<Layout> {
    let flip = match info.element_type() {
        ElementType::UInt8 => 0,
        ElementType::Int8 => 0x80,
        _ => return vec![Layout::words(bytes)],
    };
    let &[channels @ (1..), .., depth @ (1..)] = info.shape() else {
        return vec![Layout::words(bytes)];
    };
    let quantization = info.channel_quantization().first();
    let zero_point = quantization.map_or(0, |first| first.zero_point as u8) ^ flip;
    let encoding = Encoding { flip, zero_point };
    let rows = |depth| Layout::rows(channels, bytes / channels, depth, encoding);
    match &*node.operator {
        "DEPTHWISE_CONV_2D" => vec![Layout::depthwise(depth, bytes / depth, encoding)],
        "FULLY_CONNECTED" => {
            // On a flattened picture it is compiled as a convolution.
            let moves_runs = |earlier: &usize| {
                !earlier.is_multiple_of(4) && *earlier < depth && depth.is_multiple_of(*earlier)
            };
            let earlier = reshapes.depths(node.input(0)).filter(moves_runs).unique();
            [depth].into_iter().chain(earlier).map(rows).collect()
        }
        _ => vec![rows(depth)],
    }
}

/// The tensor that each result of a RESHAPE was made from.
struct Reshapes<'a> {
    graph: &'a Graph,
    sources: HashMap<usize, usize>,
}

impl<'a> Reshapes<'a> {
    fn of(graph: &'a Graph) -> Reshapes<'a> {
        let nodes = graph.nodes.iter();
        let sources = nodes
            .filter(|node| &*node.operator == "RESHAPE")
            .filter_map(|node| node.only_output().zip(node.input(0)))
            .collect();
        Reshapes { graph, sources }
    }

    /// The last dimension of `tensor`, and of each one that it is a reshape of.
    fn depths(&self, tensor: Option<usize>) -> impl Iterator<Item = usize> {
        std::iter::successors(tensor, |id| self.sources.get(id).copied())
            .take(1 + MAX_RESHAPES)
            .filter_map(|id| self.graph.tensors[id].info.shape().last().copied())
    }
}
