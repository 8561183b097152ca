//! A prepared operator.

use std::fmt;

use runecoral_kernels::{Cpu, quantized::Chain};
use runecoral_model::graph::LookupTable;

use super::{Fusable, Inputs, Run};
use crate::error::OpResult;

type Compute = Box<dyn FnMut(&mut Run<'_>) -> OpResult + Send>;

/// What [`Operator::prepare`](super::Operator::prepare) returns: the work of one node for one set
/// of input shapes.
///
/// A kernel without state is skipped when all its outputs are empty, and runs once, at load, when
/// all its inputs are constant. Otherwise it should not allocate.
pub struct Kernel {
    pub(crate) work: Work,
    pub(crate) fusable: Option<Fusable>,
    pub(crate) scratch: usize,
    pub(crate) multiply_adds: u64,
    pub(crate) is_stateful: bool,
    pub(crate) updated: Vec<usize>,
    pub(crate) unread: Vec<usize>,
    kept: Vec<Box<dyn Send>>,
}

/// The kinds other than `Compute` let the interpreter save work.
pub(crate) enum Work {
    Compute(Compute),
    /// 8-bit layers, over so many images.
    Chain {
        chain: Chain,
        images: usize,
    },
    Identity,
    /// The outputs are runs of the bytes of this input, which follow each other from `start`.
    Parts {
        input: usize,
        start: usize,
    },
    Constant(Vec<u8>),
    Table(Box<LookupTable>),
    /// None yet: the node is prepared again after the rewrites.
    Deferred,
}

impl Kernel {
    fn doing(work: Work) -> Kernel {
        Kernel {
            work,
            fusable: None,
            kept: Vec::new(),
            scratch: 0,
            multiply_adds: 0,
            is_stateful: false,
            updated: Vec::new(),
            unread: Vec::new(),
        }
    }

    /// Runs `compute`, which must write every element of every output.
    pub fn new(compute: impl FnMut(&mut Run<'_>) -> OpResult + Send + 'static) -> Kernel {
        Kernel::computing(Box::new(compute))
    }

    #[inline(never)]
    fn computing(compute: Compute) -> Kernel {
        Kernel::doing(Work::Compute(compute))
    }

    /// The only output has the bytes of the first input. The two usually share their memory.
    pub fn identity() -> Kernel {
        Kernel::doing(Work::Identity)
    }

    /// The outputs, which are not strings, are consecutive runs of the bytes of `input`, from
    /// `start`. They usually share its memory.
    pub(crate) fn parts(input: usize, start: usize) -> Kernel {
        Kernel::doing(Work::Parts { input, start })
    }

    /// The only output has these bytes, which count as a constant for the operators that follow.
    pub(crate) fn constant(bytes: impl Into<Vec<u8>>) -> Kernel {
        Kernel::doing(Work::Constant(bytes.into()))
    }

    /// Each byte of the only output is `table` at that byte of the first input. Chains of tables
    /// are merged.
    pub(crate) fn table(table: LookupTable) -> Kernel {
        let lookup = Fusable::Lookup(Box::new(table));
        // Changing between `u8` and `i8`, as most models begin, is only an addition.
        let offset = table[0];
        let is_offset =
            (0..=255u8).all(|byte| table[usize::from(byte)] == byte.wrapping_add(offset));
        let kernel = if is_offset {
            Kernel::new(move |run| {
                for (result, byte) in run.outputs.bytes(0)?.iter_mut().zip(run.inputs.bytes(0)?) {
                    *result = byte.wrapping_add(offset);
                }
                Ok(())
            })
        } else {
            Kernel::doing(Work::Table(Box::new(table)))
        };
        kernel.fusable_as(Some(lookup))
    }

    /// Runs `chain` on so many `images` in the first input.
    pub(crate) fn chain(chain: Chain, images: usize, threads: usize) -> Kernel {
        let scratch = chain.scratch_len(threads);
        Kernel::doing(Work::Chain { chain, images }).with_scratch(scratch)
    }

    /// For a node that [awaits the rewrites](super::Node::awaits_rewrites) before it packs its
    /// weights.
    pub(crate) fn deferred(fusable: Fusable) -> Kernel {
        Kernel::doing(Work::Deferred).fusable_as(Some(fusable))
    }

    /// Asks for `bytes` of [`Run::scratch`].
    #[must_use]
    pub fn with_scratch(self, bytes: usize) -> Kernel {
        Kernel {
            scratch: bytes,
            ..self
        }
    }

    /// States the multiply-adds of one run, for profiles.
    #[must_use]
    pub fn with_multiply_adds(self, count: u64) -> Kernel {
        Kernel {
            multiply_adds: count,
            ..self
        }
    }

    /// Marks a kernel that has state or other effects, so that it runs in every inference.
    #[must_use]
    pub fn stateful(self) -> Kernel {
        Kernel {
            is_stateful: true,
            ..self
        }
    }

    /// Lets the kernel change these inputs, which must be distinct variable tensors. They follow
    /// the node's outputs in [`Run::outputs`], holding their values so far, and are missing
    /// from [`Run::inputs`].
    #[must_use]
    pub fn updating(self, inputs: impl IntoIterator<Item = usize>) -> Kernel {
        Kernel {
            updated: inputs.into_iter().collect(),
            ..self.stateful()
        }
    }

    /// Promises not to read these inputs when running, so that weights that were packed can be
    /// freed.
    #[must_use]
    #[inline(never)]
    pub fn not_reading(self, inputs: impl IntoIterator<Item = usize>) -> Kernel {
        Kernel {
            unread: inputs.into_iter().collect(),
            ..self
        }
    }

    /// Keeps `value`, such as a lease of memory, for as long as the kernel lives.
    #[doc(hidden)]
    #[must_use]
    #[inline(never)]
    pub fn keeping(mut self, value: impl Send + 'static) -> Kernel {
        self.kept.push(Box::new(value));
        self
    }

    /// Tells the rewrite passes what it computes.
    pub(crate) fn fusable_as(self, fusable: Option<Fusable>) -> Kernel {
        Kernel { fusable, ..self }
    }

    /// Takes over the work of `next`, which reads its results, if both are chains that are faster
    /// as one.
    pub(crate) fn try_append(&mut self, next: &mut Kernel, threads: usize) -> bool {
        let Work::Chain { chain, images } = &mut self.work else {
            return false;
        };
        let Work::Chain {
            chain: appended,
            images: next_images,
        } = &next.work
        else {
            return false;
        };
        let has_one_image = *images == 1 && *next_images == 1;
        if !(has_one_image && chain.try_append_pixel(appended)
            || chain.try_append(appended, threads))
        {
            return false;
        }
        self.scratch = chain.scratch_len(threads);
        self.multiply_adds = self.multiply_adds.saturating_add(next.multiply_adds);
        self.kept.append(&mut next.kept);
        true
    }

    /// Lets `check` refuse the inputs before each run of a kernel made by [`new`](Self::new).
    pub(crate) fn checking(
        mut self,
        check: impl Fn(Inputs) -> OpResult + Send + 'static,
    ) -> Kernel {
        if let Work::Compute(mut compute) = self.work {
            self.work = Work::Compute(Box::new(move |run| {
                check(run.inputs).and_then(|()| compute(run))
            }));
        }
        self
    }

    pub(crate) fn run(&mut self, run: &mut Run<'_>, cpu: Cpu) -> OpResult {
        match &mut self.work {
            Work::Compute(compute) => compute(run),
            Work::Chain { chain, .. } => {
                chain.run(
                    run.inputs.bytes(0)?,
                    run.outputs.bytes(0)?,
                    run.scratch,
                    run.threads,
                );
                Ok(())
            }
            Work::Deferred => Err(invalid!("it was not prepared to run")),
            Work::Identity => run.outputs.set_bytes(0, run.inputs.bytes(0)?),
            &mut Work::Parts { input, start } => {
                let mut rest = &run.inputs.bytes(input)?[start..];
                for part in run.outputs.iter_mut() {
                    part.copy_from_slice(&rest[..part.len()]);
                    rest = &rest[part.len()..];
                }
                Ok(())
            }
            Work::Constant(bytes) => run.outputs.set_bytes(0, bytes),
            Work::Table(table) => {
                let input = run.inputs.bytes(0)?;
                let output = run.outputs.bytes(0)?;
                ensure!(
                    input.len() == output.len(),
                    "its input and output differ in size"
                );
                runecoral_kernels::look_up(cpu, table, input, output);
                Ok(())
            }
        }
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Kernel")
            .field("scratch", &self.scratch)
            .finish_non_exhaustive()
    }
}
