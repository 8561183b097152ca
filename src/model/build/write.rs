//! From drafted graphs to the tables of a flatbuffer.

use flatbuffers::{
    FlatBufferBuilder, Push, UnionWIPOffset, WIPOffset, field_index_to_field_offset,
};
use itertools::Itertools;

use super::{
    GraphBuilder, ModelBuilder,
    graph::{DraftNode, DraftOptions, DraftTensor},
};
use crate::model::{
    FromOption, OptionValue, Options,
    schema::{
        self, Builtin, FieldKind, buffer, metadata, model, operator, operator_code, quantization,
        signature, subgraph, tensor, tensor_map,
    },
};

const ALIGNMENT: usize = 16;
/// A flatbuffer holds under 2 GiB, of which this leaves some for the tables.
const MOST_INLINE_BYTES: usize = 0x7000_0000;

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
    buffers: Vec<&'a [u8]>,
}

pub(super) fn file(draft: &ModelBuilder) -> Result<Vec<u8>, String> {
    if !draft.has_trailing_buffers {
        return Writer::default().model(draft, None);
    }
    // The tables have the same length whatever offsets they hold, so a trial finds where the
    // buffers start.
    let start = Writer::default().model(draft, Some(0))?.len();
    let mut writer = Writer::default();
    let mut file = writer.model(draft, Some(start))?;
    for bytes in writer.buffers {
        file.resize(file.len().next_multiple_of(ALIGNMENT), 0);
        file.extend(bytes);
    }
    Ok(file)
}

impl<'a> Writer<'a> {
    fn model(
        &mut self,
        draft: &'a ModelBuilder,
        mut trailing: Option<usize>,
    ) -> Result<Vec<u8>, String> {
        let graphs: Vec<_> = draft
            .graphs
            .iter()
            .map(|graph| self.graph(graph))
            .try_collect()?;
        let signatures = draft
            .signatures
            .iter()
            .map(|(name, index)| self.signature(name, *index, &draft.graphs));
        let signatures: Vec<_> = signatures.try_collect()?;
        let metadata = draft.metadata.iter().map(|(name, bytes)| {
            let fields = [
                (metadata::NAME, self.text(name.as_bytes())),
                (metadata::BUFFER, self.buffer_index(bytes)),
            ];
            self.table(&fields)
        });
        let metadata = metadata.collect_vec();
        if trailing.is_none()
            && self.buffers.iter().map(|bytes| bytes.len()).sum::<usize>() > MOST_INLINE_BYTES
        {
            return Err(
                "its constants are too large for a flatbuffer; use with_trailing_buffers".into(),
            );
        }
        let mut buffers = vec![self.table(&[])];
        buffers.extend(
            self.buffers
                .clone()
                .into_iter()
                .map(|bytes| self.buffer(bytes, &mut trailing)),
        );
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
            (model::DESCRIPTION, self.text(b"Written by runecoral")),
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
        self.buffers.push(bytes);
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

    fn signature(
        &mut self,
        name: &str,
        index: usize,
        graphs: &[GraphBuilder],
    ) -> Result<Offset, String> {
        let graph = graphs
            .get(index)
            .ok_or_else(|| format!("the signature {name:?} has no graph {index}"))?;
        let [inputs, outputs] = [&graph.inputs, &graph.outputs].map(|ids| {
            let entries = ids.iter().map(|&id| {
                let name = self.text(graph.tensors[id as usize].spec.name.as_bytes());
                self.table(&[
                    (tensor_map::NAME, name),
                    (tensor_map::TENSOR, Word(id as u32)),
                ])
            });
            let entries = entries.collect_vec();
            self.vector(&entries)
        });
        let fields = [
            (signature::INPUTS, inputs),
            (signature::OUTPUTS, outputs),
            (signature::KEY, self.text(name.as_bytes())),
            (signature::SUBGRAPH, Word(index as u32)),
        ];
        Ok(self.table(&fields))
    }

    fn graph(&mut self, graph: &'a GraphBuilder) -> Result<Offset, String> {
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
            (subgraph::INPUTS, self.vector(&graph.inputs)),
            (subgraph::OUTPUTS, self.vector(&graph.outputs)),
            (subgraph::OPERATORS, self.vector(&nodes)),
        ];
        Ok(self.table(&fields))
    }

    fn tensor(
        &mut self,
        DraftTensor {
            spec,
            data,
            is_variable,
            ..
        }: &'a DraftTensor,
    ) -> Result<Offset, String> {
        let code = schema::type_code(spec.element_type)
            .ok_or_else(|| format!("{:?} has no type", spec.name))?;
        let mut shape = spec.shape.iter().map(|&size| size as i32).collect_vec();
        let mut fields = vec![
            (tensor::SHAPE, self.vector(&shape)),
            (tensor::TYPE, Byte(code)),
            (tensor::BUFFER, self.buffer_index(data)),
            (tensor::NAME, self.text(spec.name.as_bytes())),
            (tensor::IS_VARIABLE, Byte((*is_variable).into())),
        ];
        if !spec.free_axes.is_empty() {
            spec.free_axes.iter().for_each(|&axis| shape[axis] = -1);
            fields.push((tensor::SHAPE_SIGNATURE, self.vector(&shape)));
        }
        if !spec.channels.is_empty() {
            let (scales, zero_points): (Vec<_>, Vec<_>) = spec
                .channels
                .iter()
                .map(|channel| (channel.scale, i64::from(channel.zero_point)))
                .unzip();
            let parameters = [
                (quantization::SCALE, self.vector(&scales)),
                (quantization::ZERO_POINT, self.vector(&zero_points)),
                (
                    quantization::AXIS,
                    Word(spec.quantized_axis.try_into().unwrap_or(u32::MAX)),
                ),
            ];
            fields.push((tensor::QUANTIZATION, Child(self.table(&parameters))));
        }
        Ok(self.table(&fields))
    }

    fn node(&mut self, node: &'a DraftNode) -> Result<Offset, String> {
        let mut fields = vec![
            (operator::INPUTS, self.vector(&node.inputs)),
            (operator::OUTPUTS, self.vector(&node.outputs)),
        ];
        let mut code = (schema::CUSTOM_CODE, node.operator.as_str());
        match (&node.options, Builtin::named(&node.operator)) {
            (DraftOptions::Builtin(options), Some((number, builtin))) => {
                code.0 = number;
                let table = self.options(builtin, options)?;
                if builtin.options_type != 0 {
                    fields.extend([
                        (builtin.union_slot, Byte(builtin.options_type)),
                        (builtin.union_slot + 1, Child(table)),
                    ]);
                }
            }
            (DraftOptions::Custom(bytes), _) if !bytes.is_empty() => {
                fields.push((operator::CUSTOM_OPTIONS, self.aligned_bytes(bytes)));
            }
            _ => {}
        }
        let index = self
            .codes
            .iter()
            .position(|known| *known == code)
            .unwrap_or_else(|| {
                self.codes.push(code);
                self.codes.len() - 1
            });
        fields.push((operator::CODE_INDEX, Word(index as u32)));
        Ok(self.table(&fields))
    }

    fn options(&mut self, builtin: &Builtin, options: &Options) -> Result<Offset, String> {
        let known = builtin.fields.iter().map(|field| field.name);
        if let Some((name, _)) = options
            .0
            .iter()
            .find(|(name, _)| !known.clone().contains(&**name))
        {
            return Err(format!(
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
                format!(
                    "the option {} of {} cannot be {value:?}",
                    field.name, builtin.name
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
