//! From a file's bytes to checked graphs.

mod sparse;
mod tensors;

use std::{collections::HashMap, sync::Arc};

use self::tensors::{read_block_scales, read_tensor};
use crate::{
    build::GraphBuilder,
    error::GraphError,
    file::{ModelDef, ModelFile},
    flatbuffer::{FlatBuffer, Table, truncated},
    graph::{Fusion, Graph, NodeDef},
    limits,
    limits::Limits,
    memory::{AlignedBytes, Budget, SharedBytes},
    options::{OptionValue, Options},
    schema,
    schema::{
        BUILTINS, Builtin, Field, FieldKind, buffer, metadata, model, operator, operator_code,
        signature, subgraph, tensor_map,
    },
    signature::Signature,
    tensor::ElementType,
    write::{Buffers, write},
};

/// What the tables of a subgraph refer to.
struct Source<'a> {
    file: &'a SharedBytes,
    operators: Vec<OperatorCode>,
    buffers: Vec<SharedBytes>,
    pub limits: &'a Limits,
    pub budget: Budget,
}

/// Room for a file of `length` bytes, if the limits allow one.
pub fn file_buffer(length: usize, limits: &Limits) -> Result<AlignedBytes, GraphError> {
    limits::check("bytes in the file", length, "file_bytes", limits.file_bytes)?;
    AlignedBytes::zeroed(length, &Budget::new(length))
}

/// Reads a copy of `bytes`.
pub fn read_copy(bytes: &[u8], limits: Limits) -> Result<ModelFile, GraphError> {
    let mut copy = file_buffer(bytes.len(), &limits)?;
    copy.copy_from_slice(bytes);
    read(copy.into(), limits)
}

/// The graph that a file of `built` holds: checked, and with the defaults of all options.
pub fn read_built(built: GraphBuilder, limits: Limits) -> Result<Graph, GraphError> {
    let def = ModelDef {
        graphs: vec![built.finish()?],
        ..ModelDef::default()
    };
    let mut file = read_copy(&write(&def, Buffers::Inline)?, limits)?;
    Ok(file.def.graphs.swap_remove(0))
}

/// Reads and checks a `.tflite` file. Its operators' types and shapes are not looked at.
pub fn read(file: SharedBytes, limits: Limits) -> Result<ModelFile, GraphError> {
    check_identifier(&file)?;
    let flatbuffer = FlatBuffer::new(&file);
    let root = flatbuffer.root()?;
    let version: u32 = root.scalar(model::VERSION)?;
    if version != schema::VERSION {
        return Err(invalid!(
            "its schema version is {version}, not {}",
            schema::VERSION
        ));
    }
    let read_buffer =
        |table| stored_bytes(&file, table, [buffer::DATA, buffer::OFFSET, buffer::SIZE]);
    let source = Source {
        file: &file,
        operators: read_all(root, model::OPERATOR_CODES, read_operator_code)?,
        buffers: read_all(root, model::BUFFERS, read_buffer)?,
        limits: &limits,
        budget: Budget::new(limits.tensor_bytes),
    };
    check_counts(root, &limits)?;
    let graphs = read_all(root, model::SUBGRAPHS, |table| source.graph(table))?;
    if graphs.is_empty() {
        return Err(invalid!("it has no graph"));
    }
    let read_metadata = |table: Table| {
        Ok((
            table.text(metadata::NAME)?,
            source.buffer(table.scalar(metadata::BUFFER)?)?,
        ))
    };
    let def = ModelDef {
        description: root.text(model::DESCRIPTION)?,
        metadata: read_all(root, model::METADATA, read_metadata)?,
        signatures: read_all(root, model::SIGNATURES, |table| {
            read_signature(table, &graphs)
        })?,
        graphs,
    };
    Ok(ModelFile {
        def,
        bytes: file.clone(),
        limits,
    })
}

fn read_all<'a, T>(
    table: Table<'a>,
    slot: u16,
    read: impl FnMut(Table<'a>) -> Result<T, GraphError>,
) -> Result<Vec<T>, GraphError> {
    table.tables(slot)?.into_iter().map(read).collect()
}

fn check_identifier(file: &[u8]) -> Result<(), GraphError> {
    let reason = match file {
        _ if file.get(4..8) == Some(schema::IDENTIFIER.as_bytes()) => return Ok(()),
        [] => "it is empty",
        _ if file.starts_with(b"version https://git-lfs") => {
            "it is a Git LFS pointer; run `git lfs pull`"
        }
        _ if file.trim_ascii_start().starts_with(b"<") => {
            "it is a web page; download the raw file instead"
        }
        _ => "it lacks the identifier TFL3",
    };
    Err(GraphError::Invalid(reason.into()))
}

fn check_counts(root: Table, limits: &Limits) -> Result<(), GraphError> {
    let graphs = root.tables(model::SUBGRAPHS)?;
    for (slot, name, limit) in [
        (subgraph::TENSORS, "tensors", limits.tensors),
        (subgraph::OPERATORS, "operators", limits.operators),
    ] {
        let count = graphs.iter().try_fold(0usize, |sum, graph| {
            graph
                .range(slot, 4)
                .map(|r| sum.saturating_add(r.len() / 4))
        })?;
        limits::check(name, count, name, limit)?;
    }
    Ok(())
}

/// Bytes that are either a vector or, in large models, stored after the flatbuffer at an offset.
fn stored_bytes(
    file: &SharedBytes,
    table: Table,
    [vector, offset, size]: [u16; 3],
) -> Result<SharedBytes, GraphError> {
    let number = |slot| {
        table
            .scalar::<u64>(slot)
            .map(|number| usize::try_from(number).unwrap_or(usize::MAX))
    };
    let range = match number(offset)? {
        0 | 1 => table.range(vector, 1)?,
        start => start..start.saturating_add(number(size)?),
    };
    file.slice(range).ok_or_else(|| truncated(file.len()))
}

/// An entry in the model's list of the operators that it uses.
struct OperatorCode {
    name: Arc<str>,
    is_custom: bool,
    builtin: Option<&'static Builtin>,
}

fn read_operator_code(table: Table) -> Result<OperatorCode, GraphError> {
    let short_code: i8 = table.scalar(operator_code::SHORT_CODE)?;
    let code = table
        .scalar::<i32>(operator_code::CODE)?
        .max(short_code.into());
    let is_custom = code == schema::CUSTOM_CODE;
    let builtin = usize::try_from(code)
        .ok()
        .and_then(|code| BUILTINS.get(code))
        .filter(|_| !is_custom);
    let name = match builtin {
        Some(builtin) => builtin.name.into(),
        None if is_custom => table.text(operator_code::CUSTOM_NAME)?.into(),
        None => format!("built-in operator {code}").into(),
    };
    Ok(OperatorCode {
        name,
        is_custom,
        builtin,
    })
}

/// A negative index becomes one that [`Graph::check`] refuses.
fn indices(table: Table, slot: u16) -> Result<Vec<usize>, GraphError> {
    Ok(table
        .vector::<u32>(slot)?
        .into_iter()
        .map(|index| index as usize)
        .collect())
}

impl Source<'_> {
    pub fn buffer(&self, index: u32) -> Result<SharedBytes, GraphError> {
        match self.buffers.get(index as usize) {
            Some(bytes) => Ok(bytes.clone()),
            None if index == 0 => Ok(SharedBytes::default()),
            None => Err(invalid!(
                "it refers to buffer {index}, but has only {}",
                self.buffers.len()
            )),
        }
    }

    fn graph(&self, table: Table) -> Result<Graph, GraphError> {
        let operators = table.tables(subgraph::OPERATORS)?;
        let mut graph = Graph {
            tensors: read_all(table, subgraph::TENSORS, |tensor| read_tensor(tensor, self))?,
            inputs: indices(table, subgraph::INPUTS)?,
            outputs: indices(table, subgraph::OUTPUTS)?,
            nodes: operators
                .into_iter()
                .enumerate()
                .map(|(index, node)| self.node(index, node))
                .collect::<Result<_, _>>()?,
            ..Graph::default()
        };
        graph.check()?;
        inherit_quantized_types(&mut graph);
        read_block_scales(&table.tables(subgraph::TENSORS)?, &mut graph)?;
        Ok(graph)
    }

    fn node(&self, index: usize, table: Table) -> Result<NodeDef, GraphError> {
        const OMITTED: usize = u32::MAX as usize;
        let code = table.scalar::<u32>(operator::CODE_INDEX)? as usize;
        let unknown = || invalid!("operator {index} has the undefined code {code}");
        let OperatorCode {
            name,
            is_custom,
            builtin,
        } = self.operators.get(code).ok_or_else(unknown)?;
        let custom = [
            operator::CUSTOM_OPTIONS,
            operator::CUSTOM_OPTIONS_OFFSET,
            operator::CUSTOM_OPTIONS_SIZE,
        ];
        Ok(NodeDef {
            index,
            operator: Arc::clone(name),
            is_custom: *is_custom,
            fusion: Fusion::default(),
            inputs: indices(table, operator::INPUTS)?
                .into_iter()
                .map(|i| (i != OMITTED).then_some(i))
                .collect(),
            outputs: indices(table, operator::OUTPUTS)?,
            intermediates: indices(table, operator::INTERMEDIATES)?,
            options: builtin
                .map(|builtin| read_options(table, builtin))
                .transpose()?
                .unwrap_or_default(),
            custom_options: stored_bytes(self.file, table, custom)?,
        })
    }
}

/// Operators whose output has the type of their first input in LiteRT, whatever the file declares.
const INHERITING: [&str; 10] = [
    "ADD",
    "DIV",
    "EXPAND_DIMS",
    "GATHER",
    "MAXIMUM",
    "MINIMUM",
    "RESIZE_BILINEAR",
    "RESIZE_NEAREST_NEIGHBOR",
    "SQUARED_DIFFERENCE",
    "SUB",
];

/// Some files give a quantized result no type, which reads as f32.
fn inherit_quantized_types(graph: &mut Graph) {
    for node in &graph.nodes {
        if INHERITING.contains(&&*node.operator)
            && let Some(input) = node.input(0)
            && let Some(&output) = node.outputs.first()
        {
            let inherited = graph.tensors[input].info.element_type();
            let info = &mut graph.tensors[output].info;
            if info.element_type == ElementType::Float32
                && let [own] = *info.channels
                && inherited
                    .range()
                    .is_some_and(|range| range.contains(&own.zero_point))
            {
                info.element_type = inherited;
            }
        }
    }
}

fn read_options(operator: Table, builtin: &Builtin) -> Result<Options, GraphError> {
    let present = operator.scalar::<u8>(builtin.union_slot)? == builtin.options_type;
    let table = if present {
        operator.table(builtin.union_slot + 1)?
    } else {
        None
    };
    let read = |(slot, field): (u16, &Field)| {
        let value = match table {
            Some(table) => read_field(table, slot, field)?,
            // Without a table TensorFlow Lite takes zeros, not the schema's defaults.
            None => field.or(0).default_value(),
        };
        Ok((field.name.into(), value))
    };
    (0..)
        .zip(builtin.fields)
        .map(read)
        .collect::<Result<_, _>>()
        .map(Options)
}

fn read_field(table: Table, slot: u16, field: &Field) -> Result<OptionValue, GraphError> {
    let default = field.default;
    Ok(match field.kind {
        FieldKind::Flag => (table.scalar_or(slot, default)? != 0).into(),
        FieldKind::Byte => i64::from(table.scalar_or(slot, default)?).into(),
        FieldKind::Int => table.scalar_or::<i32>(slot, default.into())?.into(),
        FieldKind::Long => table.scalar_or::<i64>(slot, default.into())?.into(),
        FieldKind::Float => table.scalar_or::<f32>(slot, default.into())?.into(),
        FieldKind::Text | FieldKind::Bytes => OptionValue::Bytes(table.vector(slot)?),
        FieldKind::Ints => OptionValue::Ints(
            table
                .vector::<i32>(slot)?
                .into_iter()
                .map(i64::from)
                .collect(),
        ),
        FieldKind::Longs => OptionValue::Ints(table.vector(slot)?),
        FieldKind::Floats => OptionValue::Floats(table.vector(slot)?),
    })
}

fn read_signature(table: Table, graphs: &[Graph]) -> Result<Signature, GraphError> {
    let name = table.text(signature::KEY)?;
    let index = table.scalar::<u32>(signature::SUBGRAPH)? as usize;
    let graph = graphs
        .get(index)
        .ok_or_else(|| invalid!("the signature {name:?} has no graph"))?;
    // An entry that names no input or output does not stop the model from running, so it is
    // dropped.
    let names = |slot, tensors: &[usize]| {
        let positions: HashMap<_, _> = tensors.iter().copied().zip(0..).collect();
        let entries = read_all(table, slot, |entry| {
            let position = positions.get(&(entry.scalar::<u32>(tensor_map::TENSOR)? as usize));
            Ok(Some(entry.text(tensor_map::NAME)?).zip(position.copied()))
        });
        entries.map(|entries| entries.into_iter().flatten().collect())
    };
    let inputs = names(signature::INPUTS, &graph.inputs)?;
    let outputs = names(signature::OUTPUTS, &graph.outputs)?;
    Ok(Signature {
        name,
        graph: index,
        inputs,
        outputs,
    })
}
