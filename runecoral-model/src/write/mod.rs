//! From graphs to the bytes of a file.

mod description;

use std::{borrow::Cow, collections::HashMap};

pub use description::{ClassifierDescription, ColourSpace};
use flatbuffers::{
    FlatBufferBuilder, Push, UnionWIPOffset, WIPOffset, field_index_to_field_offset,
};
use itertools::Itertools;

use crate::{
    error::GraphError,
    file::ModelDef,
    graph::{Fusion, Graph, NodeDef, TensorDef},
    options::{FromOption, OptionValue, Options},
    schema::{
        self, Builtin, FieldKind, blockwise, buffer, metadata, model, operator, operator_code,
        quantization, signature, subgraph, tensor, tensor_map,
    },
    signature::Signature,
    tensor::TensorInfo,
};

const ALIGNMENT: usize = 16;
/// A flatbuffer holds under 2 GiB, of which this leaves some for the tables.
const MOST_INLINE_BYTES: usize = 0x7000_0000;

/// In place of the id of a tensor that is left out.
const OMITTED: i32 = -1;

type Offset = WIPOffset<UnionWIPOffset>;

/// A field of a table.
#[derive(Clone, Copy)]
enum Value {
    Byte(u8),
    Word(u32),
    Long(u64),
    Child(Offset),
}

use Value::{Byte, Child, Long, Word};

#[derive(Default)]
struct Writer<'a> {
    tables: FlatBufferBuilder<'static>,
    /// Each built-in code, or the custom one with a name.
    codes: Vec<(i32, &'a str)>,
    /// All but buffer 0, which is empty.
    buffers: Vec<Cow<'a, [u8]>>,
    /// The buffer of the values at each address, since many tensors may share them.
    shared: HashMap<*const [u8], u32>,
}

/// Where a file keeps its constants and metadata.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Buffers {
    /// In the flatbuffer.
    Inline,
    /// After the flatbuffer, as a file of 2 GiB or more has to.
    Trailing,
}

/// A `.tflite` file that says what `def` does. Sparse constants are written dense, and options that
/// a node lacks take the schema's defaults.
pub fn write(def: &ModelDef, buffers: Buffers) -> Result<Vec<u8>, GraphError> {
    if buffers == Buffers::Inline {
        return Writer::default().model(def, None);
    }
    // The tables have the same length whatever offsets they hold, so a trial finds where the
    // buffers start.
    let start = Writer::default().model(def, Some(0))?.len();
    let mut writer = Writer::default();
    let mut file = writer.model(def, Some(start))?;
    for bytes in writer.buffers {
        file.resize(file.len().next_multiple_of(ALIGNMENT), 0);
        file.extend_from_slice(&bytes);
    }
    Ok(file)
}

impl<'a> Writer<'a> {
    fn model(
        &mut self,
        def: &'a ModelDef,
        mut trailing: Option<usize>,
    ) -> Result<Vec<u8>, GraphError> {
        let graphs: Vec<_> = def
            .graphs
            .iter()
            .map(|graph| self.graph(graph))
            .try_collect()?;
        let signatures: Vec<_> = def
            .signatures
            .iter()
            .map(|signature| self.signature(signature, &def.graphs))
            .try_collect()?;
        let metadata = def.metadata.iter().map(|(name, bytes)| {
            let fields = [
                (metadata::NAME, self.text(name.as_bytes())),
                (metadata::BUFFER, self.buffer_index(bytes)),
            ];
            self.table(&fields)
        });
        let metadata = metadata.collect_vec();
        let total: usize = self.buffers.iter().map(|bytes| bytes.len()).sum();
        ensure!(
            trailing.is_some() || total <= MOST_INLINE_BYTES,
            "its constants are too large for a flatbuffer; use with_trailing_buffers"
        );
        let contents = std::mem::take(&mut self.buffers);
        let mut buffers = vec![self.table(&[])];
        buffers.extend(
            contents
                .iter()
                .map(|bytes| self.buffer(bytes, &mut trailing)),
        );
        self.buffers = contents;
        let codes = self
            .codes
            .clone()
            .into_iter()
            .map(|(code, name)| self.operator_code(code, name))
            .collect_vec();
        let fields = [
            (model::VERSION, Word(schema::VERSION)),
            (model::OPERATOR_CODES, self.vector(&codes)),
            (model::SUBGRAPHS, self.vector(&graphs)),
            (model::DESCRIPTION, self.text(def.description.as_bytes())),
            (model::BUFFERS, self.vector(&buffers)),
            (model::METADATA, self.vector(&metadata)),
            (model::SIGNATURES, self.vector(&signatures)),
        ];
        let root = self.table(&fields);
        self.tables.finish(root, Some(schema::IDENTIFIER));

        // Buffers were aligned from the end, so a gap after the header aligns them from the start
        // too.
        let (header, rest) = self.tables.finished_data().split_at(8);
        let gap = (header.len() + rest.len()).wrapping_neg() % ALIGNMENT;
        let root = u32::from_le(bytemuck::pod_read_unaligned(&header[..4])) + gap as u32;
        Ok([
            &root.to_le_bytes(),
            &header[4..],
            &[0; ALIGNMENT][..gap],
            rest,
        ]
        .concat())
    }

    fn buffer_index(&mut self, bytes: &'a [u8]) -> Value {
        if bytes.is_empty() {
            return Word(0);
        }
        Word(*self.shared.entry(bytes).or_insert_with(|| {
            self.buffers.push(bytes.into());
            self.buffers.len() as u32
        }))
    }

    /// Types narrower than a byte are packed, with the first element of a byte in its lowest bits.
    fn values(&mut self, tensor: &'a TensorDef) -> Value {
        let bytes = tensor.data.as_deref().unwrap_or_default();
        let bits = schema::packed_bits(tensor.info.element_type());
        let Some(bits) = bits.filter(|_| !bytes.is_empty()) else {
            return self.buffer_index(bytes);
        };
        let mask = (1 << bits) - 1;
        let pack = |elements: &[u8]| {
            elements
                .iter()
                .rfold(0, |byte, element| byte << bits | element & mask)
        };
        self.buffers
            .push(bytes.chunks(8 / bits).map(pack).collect());
        Word(self.buffers.len() as u32)
    }

    fn buffer(&mut self, bytes: &[u8], trailing: &mut Option<usize>) -> Offset {
        if let Some(next) = trailing {
            let start = std::mem::replace(next, (*next + bytes.len()).next_multiple_of(ALIGNMENT));
            return self.table(&[
                (buffer::OFFSET, Long(start as u64)),
                (buffer::SIZE, Long(bytes.len() as u64)),
            ]);
        }
        let data = self.aligned_bytes(bytes);
        self.table(&[(buffer::DATA, data)])
    }

    fn operator_code(&mut self, code: i32, name: &str) -> Offset {
        // LiteRT has no version 1 of this one. Elsewhere version 1 admits every feature.
        let version = if name == "BROADCAST_TO" { 2 } else { 1 };
        let mut fields = vec![
            (
                operator_code::SHORT_CODE,
                Byte(code.min(i8::MAX.into()) as u8),
            ),
            (operator_code::CODE, Word(code as u32)),
            (operator_code::VERSION, Word(version)),
        ];
        if code == schema::CUSTOM_CODE {
            fields.push((operator_code::CUSTOM_NAME, self.text(name.as_bytes())));
        }
        self.table(&fields)
    }

    fn signature(&mut self, entry: &Signature, graphs: &[Graph]) -> Result<Offset, GraphError> {
        let Signature {
            name, graph: index, ..
        } = entry;
        let graph = graphs
            .get(*index)
            .ok_or_else(|| invalid!("the signature {name:?} has no graph {index}"))?;
        let fields = [
            (
                signature::INPUTS,
                self.tensor_map(&entry.inputs, &graph.inputs)?,
            ),
            (
                signature::OUTPUTS,
                self.tensor_map(&entry.outputs, &graph.outputs)?,
            ),
            (signature::KEY, self.text(name.as_bytes())),
            (signature::SUBGRAPH, Word(*index as u32)),
        ];
        Ok(self.table(&fields))
    }

    /// `names` give positions in `ids`.
    fn tensor_map(
        &mut self,
        names: &[(String, usize)],
        ids: &[usize],
    ) -> Result<Value, GraphError> {
        let mut entries = Vec::new();
        for (name, position) in names {
            let id = ids
                .get(*position)
                .ok_or_else(|| invalid!("the graph lacks the signature's {name:?}"))?;
            let fields = [
                (tensor_map::NAME, self.text(name.as_bytes())),
                (tensor_map::TENSOR, Word(*id as u32)),
            ];
            entries.push(self.table(&fields));
        }
        Ok(self.vector(&entries))
    }

    fn graph(&mut self, graph: &'a Graph) -> Result<Offset, GraphError> {
        let tensors: Vec<_> = graph
            .tensors
            .iter()
            .map(|tensor| self.tensor(tensor))
            .try_collect()?;
        let nodes: Vec<_> = graph
            .nodes
            .iter()
            .map(|node| self.node(node))
            .try_collect()?;
        let fields = [
            (subgraph::TENSORS, self.vector(&tensors)),
            (subgraph::INPUTS, self.numbers(&graph.inputs)),
            (subgraph::OUTPUTS, self.numbers(&graph.outputs)),
            (subgraph::OPERATORS, self.vector(&nodes)),
        ];
        Ok(self.table(&fields))
    }

    fn tensor(&mut self, def: &'a TensorDef) -> Result<Offset, GraphError> {
        let info = &def.info;
        let code = schema::type_code(info.element_type())
            .ok_or_else(|| invalid!("{:?} has no type", info.name()))?;
        let mut fields = vec![
            (tensor::SHAPE, self.numbers(info.shape())),
            (tensor::TYPE, Byte(code)),
            (tensor::BUFFER, self.values(def)),
            (tensor::NAME, self.text(info.descriptor().name.to_bytes())),
            (tensor::IS_VARIABLE, Byte(def.is_variable.into())),
        ];
        if !info.free_axes().is_empty() {
            let open = |(axis, &size): (usize, &usize)| {
                if info.free_axes().contains(&axis) {
                    -1
                } else {
                    size as i32
                }
            };
            let shape = info.shape().iter().enumerate().map(open).collect_vec();
            fields.push((tensor::SHAPE_SIGNATURE, self.vector(&shape)));
        }
        if let Some(table) = self.quantization(info) {
            fields.push((tensor::QUANTIZATION, Child(table)));
        }
        Ok(self.table(&fields))
    }

    fn quantization(&mut self, info: &TensorInfo) -> Option<Offset> {
        if let Some(blocks) = &info.blocks {
            let details = self.table(&[
                (blockwise::SCALES, Word(blocks.tensor as u32)),
                (blockwise::ZERO_POINTS, Word(OMITTED as u32)),
                (blockwise::BLOCK_SIZE, Word(blocks.size as u32)),
            ]);
            return Some(self.table(&[
                (quantization::DETAILS_TYPE, Byte(schema::BLOCKWISE)),
                (quantization::DETAILS, Child(details)),
            ]));
        }
        if info.channels.is_empty() {
            return None;
        }
        let scales = info
            .channels
            .iter()
            .map(|channel| channel.scale)
            .collect_vec();
        let zero_points = info
            .channels
            .iter()
            .map(|channel| i64::from(channel.zero_point))
            .collect_vec();
        let axis = info.quantized_axis.try_into().unwrap_or(u32::MAX);
        let fields = [
            (quantization::SCALE, self.vector(&scales)),
            (quantization::ZERO_POINT, self.vector(&zero_points)),
            (quantization::AXIS, Word(axis)),
        ];
        Some(self.table(&fields))
    }

    fn node(&mut self, node: &'a NodeDef) -> Result<Offset, GraphError> {
        let name = &*node.operator;
        ensure!(
            node.fusion == Fusion::default(),
            "a file cannot hold the work that was fused into {name}"
        );
        let inputs = node
            .inputs
            .iter()
            .map(|input| input.map_or(OMITTED, |id| id as i32))
            .collect_vec();
        let mut fields = vec![
            (operator::INPUTS, self.vector(&inputs)),
            (operator::OUTPUTS, self.numbers(&node.outputs)),
        ];
        if !node.intermediates.is_empty() {
            fields.push((operator::INTERMEDIATES, self.numbers(&node.intermediates)));
        }
        if !node.custom_options.is_empty() {
            fields.push((
                operator::CUSTOM_OPTIONS,
                self.aligned_bytes(&node.custom_options),
            ));
        }
        let mut code = schema::CUSTOM_CODE;
        if !node.is_custom {
            let (number, builtin) = Builtin::named(name)
                .ok_or_else(|| invalid!("the schema has no operator {name}"))?;
            code = number;
            let table = self.options(builtin, &node.options)?;
            if builtin.options_type != 0 {
                fields.push((builtin.union_slot, Byte(builtin.options_type)));
                fields.push((builtin.union_slot + 1, Child(table)));
            }
        }
        let known = self.codes.iter().position(|known| *known == (code, name));
        let index = known.unwrap_or_else(|| {
            self.codes.push((code, name));
            self.codes.len() - 1
        });
        fields.push((operator::CODE_INDEX, Word(index as u32)));
        Ok(self.table(&fields))
    }

    fn options(&mut self, builtin: &Builtin, options: &Options) -> Result<Offset, GraphError> {
        let known = builtin.fields.iter().map(|field| field.name);
        if let Some((name, _)) = options
            .0
            .iter()
            .find(|(name, _)| !known.clone().contains(&**name))
        {
            return Err(invalid!(
                "{} has no option {name}; it has [{}]",
                builtin.name,
                known.format(", ")
            ));
        }
        let fields = (0..).zip(builtin.fields).map(|(slot, field)| {
            let value = options
                .value(field.name)
                .cloned()
                .unwrap_or_else(|| field.default_value());
            let written = self
                .option(field.kind, &value)
                .map(|written| (slot, written));
            written.ok_or_else(|| {
                invalid!(
                    "the option {} of {} cannot be {value:?}",
                    field.name,
                    builtin.name
                )
            })
        });
        let fields: Vec<_> = fields.try_collect()?;
        Ok(self.table(&fields))
    }

    fn option(&mut self, kind: FieldKind, value: &OptionValue) -> Option<Value> {
        Some(match kind {
            FieldKind::Flag => Byte(bool::from_option(value)?.into()),
            FieldKind::Byte => Byte(i8::try_from(i64::from_option(value)?).ok()? as u8),
            FieldKind::Int => Word(i32::from_option(value)? as u32),
            FieldKind::Long => Long(i64::from_option(value)? as u64),
            FieldKind::Float => Word(f32::from_option(value)?.to_bits()),
            FieldKind::Text | FieldKind::Bytes => self.text(&Vec::<u8>::from_option(value)?),
            FieldKind::Ints => {
                let numbers = Vec::<i64>::from_option(value)?
                    .into_iter()
                    .map(|number| i32::try_from(number).ok());
                self.vector(&numbers.collect::<Option<Vec<_>>>()?)
            }
            FieldKind::Longs => self.vector(&Vec::<i64>::from_option(value)?),
            FieldKind::Floats => self.vector(&Vec::<f32>::from_option(value)?),
        })
    }

    fn table(&mut self, fields: &[(u16, Value)]) -> Offset {
        let start = self.tables.start_table();
        for &(slot, value) in fields {
            let slot = field_index_to_field_offset(slot);
            match value {
                Byte(number) => self.tables.push_slot_always(slot, number),
                Word(number) => self.tables.push_slot_always(slot, number),
                Long(number) => self.tables.push_slot_always(slot, number),
                Child(offset) => self.tables.push_slot_always(slot, offset),
            }
        }
        self.tables.end_table(start).as_union_value()
    }

    fn vector<T: Push + 'static>(&mut self, items: &[T]) -> Value {
        Child(self.tables.create_vector(items).as_union_value())
    }

    /// Sizes or ids, which are under 2³¹.
    fn numbers(&mut self, numbers: &[usize]) -> Value {
        self.vector(&numbers.iter().map(|&number| number as i32).collect_vec())
    }

    /// Runtimes read numbers straight from these.
    fn aligned_bytes(&mut self, bytes: &[u8]) -> Value {
        while !(self.tables.unfinished_data().len() + bytes.len()).is_multiple_of(ALIGNMENT) {
            self.tables.push(0u8);
        }
        self.vector(bytes)
    }

    fn text(&mut self, bytes: &[u8]) -> Value {
        Child(self.tables.create_byte_string(bytes).as_union_value())
    }
}
