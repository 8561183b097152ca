//! A prepared operator.

use std::fmt;

use runecoral_kernels::Cpu;

use super::{
    Inputs, OpResult, Run,
    fusion::{Form, Guest, Host},
};

type Compute = Box<dyn FnMut(&mut Run<'_>) -> OpResult + Send>;

/// What [`Operator::prepare`](super::Operator::prepare) returns: the work of one node for one set
/// of input shapes.
///
/// A kernel without state is skipped when all its outputs are empty, and runs once, at load, when
/// all its inputs are constant. Otherwise it should not allocate.
pub struct Kernel {
    pub(crate) work: Work,
    pub(crate) form: Option<Form>,
    pub(crate) scratch: usize,
    pub(crate) multiply_adds: u64,
    pub(crate) is_stateful: bool,
    pub(crate) updated: Vec<usize>,
    pub(crate) unread: Vec<usize>,
}

/// The forms other than `Compute` let the planner save the work.
pub(crate) enum Work {
    Compute(Compute),
    Host(Box<dyn Host>),
    Identity,
    Constant(Vec<u8>),
    Table(Box<[u8; 256]>),
}

impl Kernel {
    fn doing(work: Work) -> Kernel {
        Kernel {
            work,
            form: None,
            scratch: 0,
            multiply_adds: 0,
            is_stateful: false,
            updated: Vec::new(),
            unread: Vec::new(),
        }
    }

    /// Runs `compute`, which must write every element of every output.
    pub fn new(compute: impl FnMut(&mut Run<'_>) -> OpResult + Send + 'static) -> Kernel {
        Kernel::doing(Work::Compute(Box::new(compute)))
    }

    /// The only output has the bytes of the first input. The two usually share their memory.
    pub fn identity() -> Kernel {
        Kernel::doing(Work::Identity)
    }

    /// The only output has these bytes, which count as a constant for the operators that follow.
    pub(crate) fn constant(bytes: impl Into<Vec<u8>>) -> Kernel {
        Kernel::doing(Work::Constant(bytes.into()))
    }

    /// Each byte of the only output is `table` at that byte of the first input. Chains of tables
    /// are merged.
    pub(crate) fn table(table: [u8; 256]) -> Kernel {
        Kernel::doing(Work::Table(Box::new(table)))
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
    pub fn not_reading(self, inputs: impl IntoIterator<Item = usize>) -> Kernel {
        Kernel {
            unread: inputs.into_iter().collect(),
            ..self
        }
    }

    pub(crate) fn hosting(host: impl Host) -> Kernel {
        Kernel {
            scratch: host.scratch_len(),
            ..Kernel::doing(Work::Host(Box::new(host)))
        }
    }

    /// Returns whether it is a host that now does the guest's work too.
    pub(crate) fn absorb(&mut self, guest: Guest) -> bool {
        let Work::Host(host) = &mut self.work else {
            return false;
        };
        let is_absorbed = host.absorb(guest);
        self.scratch = host.scratch_len();
        is_absorbed
    }

    pub(crate) fn with_form(self, form: Option<Form>) -> Kernel {
        Kernel { form, ..self }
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
            Work::Host(host) => host.run(run),
            Work::Identity => run.outputs.set_bytes(0, run.inputs.bytes(0)?),
            Work::Constant(bytes) => run.outputs.set_bytes(0, bytes),
            Work::Table(table) => {
                let (input, output) = (run.inputs.bytes(0)?, run.outputs.bytes(0)?);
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
