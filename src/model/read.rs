//! From a file's bytes to checked graphs.

use std::{collections::HashMap, sync::Arc};

use super::{
    Contents, Graph, NodeDef, OptionValue, Options, Signature,
    builtins::BUILTINS,
    flatbuffer::{FlatBuffer, Table, truncated},
    read_tensor::{read_block_scales, read_tensor},
    schema::{
        self, Builtin, Field, FieldKind, buffer, metadata, model, operator, operator_code,
        signature, subgraph, tensor_map,
    },
};
use crate::{
    Error, Limits, limits,
    tensor::{Budget, SharedBytes},
};

/// What the tables of a subgraph refer to.
pub(super) struct Source<'a> {
    file: &'a SharedBytes,
    operators: Vec<(Arc<str>, Option<&'static Builtin>)>,
    buffers: Vec<SharedBytes>,
    pub limits: &'a Limits,
    pub budget: Budget,
}

pub(super) fn read(file: SharedBytes, limits: Limits) -> Result<Contents, Error> {
    check_identifier(&file)?;
    let flatbuffer = FlatBuffer::new(&file);
    let root = flatbuffer.root()?;
    let version: u32 = root.scalar(model::VERSION)?;
    if version != schema::VERSION {
        return Err(Error::InvalidModel(format!(
            "its schema version is {version}, not {}",
            schema::VERSION
        )));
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
        return Err(Error::InvalidModel("it has no graph".into()));
    }
    let read_metadata = |table: Table| {
        Ok((
            table.text(metadata::NAME)?,
            source.buffer(table.scalar(metadata::BUFFER)?)?,
        ))
    };
    Ok(Contents {
        description: root.text(model::DESCRIPTION)?,
        metadata: read_all(root, model::METADATA, read_metadata)?,
        signatures: read_all(root, model::SIGNATURES, |table| {
            read_signature(table, &graphs)
        })?,
        graphs,
        file: file.clone(),
        limits,
        cache: Arc::default(),
    })
}

fn read_all<'a, T>(
    table: Table<'a>,
    slot: u16,
    read: impl FnMut(Table<'a>) -> Result<T, Error>,
) -> Result<Vec<T>, Error> {
    table.tables(slot)?.into_iter().map(read).collect()
}

fn check_identifier(file: &[u8]) -> Result<(), Error> {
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
    Err(Error::InvalidModel(reason.into()))
}

fn check_counts(root: Table, limits: &Limits) -> Result<(), Error> {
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
        limits::check(name, count, name, limit).map_err(Error::TooLarge)?;
    }
    Ok(())
}

/// Bytes that are either a vector or, in large models, stored after the flatbuffer at an offset.
fn stored_bytes(
    file: &SharedBytes,
    table: Table,
    [vector, offset, size]: [u16; 3],
) -> Result<SharedBytes, Error> {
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

fn read_operator_code(table: Table) -> Result<(Arc<str>, Option<&'static Builtin>), Error> {
    let code = table
        .scalar::<i32>(operator_code::CODE)?
        .max(table.scalar::<i8>(operator_code::SHORT_CODE)?.into());
    Ok(
        match usize::try_from(code)
            .ok()
            .and_then(|code| BUILTINS.get(code))
        {
            _ if code == schema::CUSTOM_CODE => {
                (table.text(operator_code::CUSTOM_NAME)?.into(), None)
            }
            Some(builtin) => (builtin.name.into(), Some(builtin)),
            None => (format!("built-in operator {code}").into(), None),
        },
    )
}

/// A negative index becomes one that [`Graph::check`] refuses.
fn indices(table: Table, slot: u16) -> Result<Vec<usize>, Error> {
    Ok(table
        .vector::<u32>(slot)?
        .into_iter()
        .map(|index| index as usize)
        .collect())
}

impl Source<'_> {
    pub fn buffer(&self, index: u32) -> Result<SharedBytes, Error> {
        match self.buffers.get(index as usize) {
            Some(bytes) => Ok(bytes.clone()),
            None if index == 0 => Ok(SharedBytes::default()),
            None => Err(Error::InvalidModel(format!(
                "it refers to buffer {index}, but has only {}",
                self.buffers.len()
            ))),
        }
    }

    fn graph(&self, table: Table) -> Result<Graph, Error> {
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
        graph.check().map_err(Error::InvalidModel)?;
        graph.inherit_code_types();
        read_block_scales(&table.tables(subgraph::TENSORS)?, &mut graph)?;
        Ok(graph)
    }

    fn node(&self, index: usize, table: Table) -> Result<NodeDef, Error> {
        const OMITTED: usize = u32::MAX as usize;
        let code = table.scalar::<u32>(operator::CODE_INDEX)? as usize;
        let unknown =
            || Error::InvalidModel(format!("operator {index} has the undefined code {code}"));
        let (name, builtin) = self.operators.get(code).ok_or_else(unknown)?;
        let custom = [
            operator::CUSTOM_OPTIONS,
            operator::CUSTOM_OPTIONS_OFFSET,
            operator::CUSTOM_OPTIONS_SIZE,
        ];
        Ok(NodeDef {
            index,
            operator: Arc::clone(name),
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

fn read_options(operator: Table, builtin: &Builtin) -> Result<Options, Error> {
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

fn read_field(table: Table, slot: u16, field: &Field) -> Result<OptionValue, Error> {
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

fn read_signature(table: Table, graphs: &[Graph]) -> Result<Signature, Error> {
    let (name, index) = (
        table.text(signature::KEY)?,
        table.scalar::<u32>(signature::SUBGRAPH)? as usize,
    );
    let graph = graphs
        .get(index)
        .ok_or_else(|| Error::InvalidModel(format!("the signature {name:?} has no graph")))?;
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
    let (inputs, outputs) = (
        names(signature::INPUTS, &graph.inputs)?,
        names(signature::OUTPUTS, &graph.outputs)?,
    );
    Ok(Signature {
        name,
        graph: index,
        inputs,
        outputs,
    })
}
