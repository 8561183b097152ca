//! The scalar core's registers, and the bundles that change them.

use runecoral_model::error::GraphError;

use super::chip::{Chip, SCALAR_WORDS};
use crate::emulator::{
    compute::scalar::Function,
    isa::{
        instruction::Condition,
        scalar::{Address, Bundle, Destination, Operand, Operation, Register},
    },
    value::{self, Byte, Word},
};

pub struct Core {
    registers: [Word; 32],
    predicates: [bool; 8],
    descriptor: [u32; 4],
}

impl Core {
    pub fn new() -> Core {
        Core {
            registers: [Byte::word(0); 32],
            predicates: [false; 8],
            descriptor: [0; 4],
        }
    }

    pub fn holds(&self, condition: Option<Condition>) -> bool {
        condition.is_none_or(|wanted| self.predicates[wanted.predicate] == wanted.value)
    }

    /// A register that steers the program, and so must be the same for every input.
    pub fn constant(&self, register: Register) -> Result<u32, GraphError> {
        known(self.registers[register])
    }

    pub fn execute(&mut self, bundle: &Bundle, chip: &mut Chip) -> Result<(), GraphError> {
        // Every slot reads the registers as they were before the bundle.
        let mut writes = Vec::new();
        if let Some((register, address)) = bundle.load {
            if chip.feeds.waiting_outfeeds > 0 {
                return Err(unsupported!("a scalar load that overtakes an outfeed"));
            }
            let at = self.resolve(address, &mut writes)?;
            writes.push((register, chip.scalar_memory[at]));
        }
        if let Some((register, destination)) = bundle.store {
            let word = self.registers[register];
            match destination {
                Destination::Memory(address) => {
                    chip.scalar_memory[self.resolve(address, &mut writes)?] = word;
                }
                Destination::Host => chip.host.receive(&word, &chip.allowance)?,
                Destination::Descriptor(index) => self.descriptor[index] = known(word)?,
                Destination::StartTransfer => {
                    chip.host.transfer(self.descriptor, &chip.allowance)?;
                }
            }
        }
        for operation in bundle.special.iter().chain(&bundle.operation) {
            let result = self.compute(operation, chip)?;
            if operation.function.is_comparison() {
                self.predicates[operation.target % 8] = known(result)? == 1;
            } else {
                writes.push((operation.target, result));
            }
        }
        for (register, word) in writes {
            self.registers[register] = word;
        }
        Ok(())
    }

    fn resolve(
        &self,
        address: Address,
        writes: &mut Vec<(Register, Word)>,
    ) -> Result<usize, GraphError> {
        let at = match address {
            Address::Direct(at) => at,
            Address::Through(register) | Address::Advancing(register) => self.constant(register)?,
        };
        ensure!(
            (at as usize) < SCALAR_WORDS,
            "it addresses scalar memory that the chip does not have"
        );
        if let Address::Advancing(register) = address {
            writes.push((register, Byte::word(at + 1)));
        }
        Ok(at as usize)
    }

    fn compute(&self, operation: &Operation, chip: &mut Chip) -> Result<Word, GraphError> {
        let right = match operation.right {
            Operand::Register(register) => self.registers[register],
            Operand::Constant(value) => Byte::word(value),
        };
        let left = match operation.function {
            Function::Move => return Ok(right),
            function if function.is_unary() => Byte::word(0),
            _ => self.registers[operation.left],
        };
        chip.lowering.scalar(operation.function, [left, right])
    }
}

fn known(word: Word) -> Result<u32, GraphError> {
    value::number(&word).ok_or_else(|| unsupported!("a branch or an address that depends on data"))
}
