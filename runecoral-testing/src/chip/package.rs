//! Wraps code and parameters as the compiler does.

use flatbuffers::{FlatBufferBuilder, TableFinishedWIPOffset, WIPOffset};
use runecoral::ElementType;

type Table = WIPOffset<TableFinishedWIPOffset>;

/// A buffer of the host, by its kind and its layer's name.
#[derive(Clone)]
pub struct HostBuffer(pub i16, pub String);

/// An input or output: a row of bytes.
#[derive(Clone)]
pub struct Layer {
    pub name: String,
    pub element_type: ElementType,
    pub length: usize,
}

/// The only executable of a package.
#[derive(Clone, Default)]
pub struct Executable {
    pub code: Vec<u8>,
    /// The bits that receive the upper half of a buffer's address.
    pub relocations: Vec<(usize, HostBuffer)>,
    pub parameters: Vec<u8>,
    pub inputs: Vec<Layer>,
    pub outputs: Vec<Layer>,
}

fn slot(index: u16) -> u16 {
    4 + 2 * index
}

fn finish(mut file: FlatBufferBuilder, root: Table) -> Vec<u8> {
    file.finish(root, Some("DWN1"));
    file.finished_data().to_vec()
}

/// A table with one field, which is not a scalar.
fn holding<T>(file: &mut FlatBufferBuilder, index: u16, field: WIPOffset<T>) -> Table {
    let start = file.start_table();
    file.push_slot_always(slot(index), field);
    file.end_table(start)
}

fn describe(file: &mut FlatBufferBuilder, layer: &Layer) -> Table {
    let name = file.create_string(&layer.name);
    let length = layer.length as i32;
    let is_signed = layer.element_type == ElementType::Int8;
    let start = file.start_table();
    file.push_slot_always(slot(0), name);
    for (index, size) in [(1, length), (2, 1), (3, 1), (4, length)] {
        file.push_slot_always(slot(index), size);
    }
    file.push_slot_always(slot(6), 8 * i16::from(is_signed));
    file.end_table(start)
}

fn relocation(file: &mut FlatBufferBuilder, bit: usize, buffer: &HostBuffer) -> Table {
    let name = file.create_string(&buffer.1);
    let start = file.start_table();
    file.push_slot_always(slot(0), buffer.0);
    file.push_slot_always(slot(2), name);
    file.push_slot_always(slot(3), 1i16);
    let meta = file.end_table(start);
    let start = file.start_table();
    file.push_slot_always(slot(0), meta);
    file.push_slot_always(slot(1), bit as i32);
    file.end_table(start)
}

impl Executable {
    fn to_bytes(&self) -> Vec<u8> {
        let mut file = FlatBufferBuilder::new();
        let mut relocations = Vec::new();
        for (bit, buffer) in &self.relocations {
            relocations.push(relocation(&mut file, *bit, buffer));
        }
        let relocations = file.create_vector(&relocations);
        let code = file.create_vector(&self.code);
        let start = file.start_table();
        file.push_slot_always(slot(0), code);
        file.push_slot_always(slot(1), relocations);
        let chunk = file.end_table(start);
        let chunks = file.create_vector(&[chunk]);
        let parameters = file.create_vector(&self.parameters);
        let [inputs, outputs] = [&self.inputs, &self.outputs].map(|layers| {
            let tables: Vec<_> = layers.iter().map(|its| describe(&mut file, its)).collect();
            file.create_vector(&tables)
        });
        let start = file.start_table();
        file.push_slot_always(slot(3), 1i32);
        file.push_slot_always(slot(5), chunks);
        file.push_slot_always(slot(6), parameters);
        file.push_slot_always(slot(8), inputs);
        file.push_slot_always(slot(9), outputs);
        let root = file.end_table(start);
        finish(file, root)
    }

    pub fn to_package(&self) -> Vec<u8> {
        let mut several = FlatBufferBuilder::new();
        let executable = several.create_vector(&self.to_bytes());
        let executables = several.create_vector(&[executable]);
        let root = holding(&mut several, 0, executables);
        let mut package = FlatBufferBuilder::new();
        let several = package.create_vector(&finish(several, root));
        let root = holding(&mut package, 1, several);
        finish(package, root)
    }
}
