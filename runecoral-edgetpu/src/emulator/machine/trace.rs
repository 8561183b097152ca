//! Runs a package's executables from the host's inputs to its outputs.

use runecoral_model::{error::GraphError, limits::Limits, text::Printable};

use super::{
    chip::Chip,
    control,
    core::Core,
    host::{self, Host},
    mesh,
};
use crate::{
    emulator::{
        allowance::Allowance, interface::Port, isa::instruction, lower::lowering::Lowering,
        value::Byte,
    },
    executable::{Executable, Half, HostBuffer, Layer},
};

/// What the last executable wrote, and the arithmetic that it comes from.
pub struct Trace {
    pub outputs: Vec<Vec<Byte>>,
    pub lowering: Lowering,
}

/// Runs `executables` in order, the last on `inputs`. Every byte of the outputs was written.
pub fn trace(
    executables: &[&Executable],
    mut inputs: Vec<Vec<Byte>>,
    lowering: Lowering,
    limits: &Limits,
) -> Result<Trace, GraphError> {
    let allowance = lowering.graph.allowance.clone();
    let mut chip = Chip::new(lowering, allowance.clone());
    let mut core = Core::new();
    let mut outputs = Vec::new();
    for (index, executable) in executables.iter().enumerate() {
        let mut given = Vec::new();
        if index + 1 == executables.len() {
            given = std::mem::take(&mut inputs);
        }
        ensure!(
            given.len() == executable.inputs.len(),
            "it has inputs while it caches parameters"
        );
        for (layer, bytes) in executable.inputs.iter().zip(&mut given) {
            chip.lowering.flip_signs(Port::of(layer)?, bytes)?;
        }
        chip.host = attach(executable, given, &allowance)?;
        chip.feeds.parameters_fed = 0;
        let mut program = instruction::decode(&link(executable, &allowance)?, &allowance)?;
        mesh::put_corners_last(&mut program)?;
        control::run(&program, &mut core, &mut chip, limits.loop_iterations)?;

        outputs.clear();
        let buffers = &chip.host.buffers[chip.host.first_output..];
        for (layer, buffer) in executable.outputs.iter().zip(buffers) {
            let port = Port::of(layer)?;
            allowance.spend(port.bytes.saturating_mul(size_of::<Byte>()))?;
            let mut bytes = in_order(layer, port, buffer)?;
            chip.lowering.flip_signs(port, &mut bytes)?;
            outputs.push(bytes);
        }
    }
    let lowering = chip.lowering;
    Ok(Trace { outputs, lowering })
}

fn attach<'a>(
    executable: &Executable<'a>,
    inputs: Vec<Vec<Byte>>,
    allowance: &Allowance,
) -> Result<Host<'a>, GraphError> {
    let unwritten = |length: usize| -> Result<Vec<Byte>, GraphError> {
        allowance.spend(length.saturating_mul(size_of::<Byte>()))?;
        Ok(vec![Byte::UNWRITTEN; length])
    };
    let mut host = Host::default();
    host.parameters = executable.parameters;
    host.buffers = vec![Vec::new(), unwritten(executable.scratch_bytes)?];
    host.buffers.extend(inputs);
    host.first_output = host.buffers.len();
    for layer in &executable.outputs {
        host.buffers
            .push(unwritten(layer.padded_bytes + host::ROUNDING)?);
    }
    Ok(host)
}

/// The instructions, with each buffer's address being its number times 2³².
fn link(executable: &Executable, allowance: &Allowance) -> Result<Vec<u8>, GraphError> {
    let position = |layers: &[Layer], name: &str| {
        let found = layers.iter().position(|layer| layer.name == name);
        found.ok_or_else(|| invalid!("it refers to an unknown layer {}", Printable(name)))
    };
    let first_output = host::FIRST_INPUT + executable.inputs.len();
    let mut code = Vec::new();
    for chunk in &executable.chunks {
        allowance.spend(chunk.instructions.len())?;
        let start = code.len();
        code.extend_from_slice(chunk.instructions);
        for relocation in &chunk.relocations {
            let buffer = match &relocation.buffer {
                _ if relocation.half == Half::Lower => 0,
                HostBuffer::Parameters => host::PARAMETERS,
                HostBuffer::Scratch => host::SCRATCH,
                HostBuffer::Input(name) => host::FIRST_INPUT + position(&executable.inputs, name)?,
                HostBuffer::Output(name) => first_output + position(&executable.outputs, name)?,
            };
            for bit in 0..32 {
                let at = relocation.bit + bit;
                let byte = code[start..].get_mut(at / 8);
                let byte = byte.ok_or_else(|| invalid!("a relocation lies outside its code"))?;
                *byte &= !(1 << (at % 8));
                *byte |= ((buffer >> bit & 1) as u8) << (at % 8);
            }
        }
    }
    Ok(code)
}

/// An output's pixels in order, from the tiles' order that they arrive in.
fn in_order(layer: &Layer, port: Port, buffer: &[Byte]) -> Result<Vec<Byte>, GraphError> {
    let name = Printable(&layer.name);
    let [height, width, _] = layer.shape;
    let pixel_bytes = port.bytes / (height * width);
    let layout = layer.layout.as_ref().filter(|_| height * width > 1);
    let mut bytes = Vec::with_capacity(port.bytes);
    for pixel in 0..height * width {
        let start = match layout {
            Some(layout) => layout.offset(pixel / width, pixel % width),
            None => Some(pixel * pixel_bytes),
        };
        let found = start.and_then(|start| buffer.get(start..)?.get(..pixel_bytes));
        bytes.extend(found.ok_or_else(|| invalid!("the layout of its output {name} is damaged"))?);
    }
    match bytes.iter().position(|byte: &Byte| byte.is_unwritten()) {
        Some(at) => Err(invalid!(
            "byte {at} of its output {name} comes from memory that was never written"
        )),
        None => Ok(bytes),
    }
}
