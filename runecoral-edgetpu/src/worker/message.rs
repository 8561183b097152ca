//! The messages between a context and its worker. Parsing is a pure function of the bytes.
//!
//! A message is a tag byte and its fields. Numbers are 32 bits and little-endian; lists and bytes
//! have their length in front. Both ends are the same build, so there are no versions.

use std::ops::Range;

use runecoral_sys::edgetpu::Operand;

use runecoral_sys::shared_memory::WORD;

use crate::{
    device::{Bus, ClockSpeed, DeviceInfo},
    program::{Program, Role},
};

const CLOCKS: [Option<ClockSpeed>; 5] = [
    None,
    Some(ClockSpeed::Low),
    Some(ClockSpeed::Medium),
    Some(ClockSpeed::High),
    Some(ClockSpeed::Max),
];
const BUSES: [Bus; 2] = [Bus::Pci, Bus::Usb];
const ROLES: [Role; 3] = [Role::Input, Role::State, Role::Output];

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Request {
    /// Comes with the application's standard error.
    Hello,
    /// Answered by [`Reply::Devices`].
    List,
    Open {
        path: String,
        clock: Option<ClockSpeed>,
    },
    /// Answered by [`Reply::Loaded`].
    Load(Program),
    Invoke {
        program: u32,
    },
    /// Not answered.
    Unload {
        program: u32,
    },
}

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Reply {
    Done,
    Devices(Vec<DeviceInfo>),
    /// The program's number and the bytes of each operand. It comes with the shared memory in which
    /// they lie [`end_to_end`].
    Loaded {
        program: u32,
        sizes: Vec<u32>,
    },
    Failed(String),
}

/// The place of each operand, and the length of all. One that overflows is too long to be mapped.
pub(super) fn end_to_end(sizes: &[u32]) -> (Vec<Range<usize>>, usize) {
    let mut places = Vec::new();
    let mut end = 0usize;
    for &size in sizes {
        let start = end.div_ceil(WORD).saturating_mul(WORD);
        end = start.saturating_add(size as usize);
        places.push(start..end);
    }
    (places, end)
}

impl Request {
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let mut fields = Fields(bytes);
        let request = match fields.byte()? {
            0 => Self::Hello,
            1 => Self::List,
            2 => Self::Open {
                path: fields.text()?,
                clock: fields.choice(&CLOCKS)?,
            },
            3 => Self::Load(Program {
                code: fields.bytes()?.into(),
                operands: fields.list(Fields::operand)?,
            }),
            4 => Self::Invoke {
                program: fields.number()?,
            },
            5 => Self::Unload {
                program: fields.number()?,
            },
            _ => return None,
        };
        fields.0.is_empty().then_some(request)
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        let mut out = Writer(out);
        match self {
            Self::Hello => out.byte(0),
            Self::List => out.byte(1),
            Self::Open { path, clock } => out.byte(2).bytes(path.as_bytes()).choice(&CLOCKS, clock),
            Self::Load(program) => out
                .byte(3)
                .bytes(&program.code)
                .list(&program.operands, Writer::operand),
            Self::Invoke { program } => out.byte(4).number(*program),
            Self::Unload { program } => out.byte(5).number(*program),
        };
    }
}

impl Reply {
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let mut fields = Fields(bytes);
        let reply = match fields.byte()? {
            0 => Self::Done,
            1 => Self::Devices(fields.list(Fields::device)?),
            2 => Self::Loaded {
                program: fields.number()?,
                sizes: fields.list(Fields::number)?,
            },
            3 => Self::Failed(fields.text()?),
            _ => return None,
        };
        fields.0.is_empty().then_some(reply)
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        let mut out = Writer(out);
        match self {
            Self::Done => out.byte(0),
            Self::Devices(devices) => out.byte(1).list(devices, Writer::device),
            Self::Loaded { program, sizes } => out
                .byte(2)
                .number(*program)
                .list(sizes, |out, size| out.number(*size)),
            Self::Failed(reason) => out.byte(3).bytes(reason.as_bytes()),
        };
    }
}

/// What is left of a message.
struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    fn choice<T: Copy>(&mut self, choices: &[T]) -> Option<T> {
        choices.get(usize::from(self.byte()?)).copied()
    }

    fn number(&mut self) -> Option<u32> {
        Some(u32::from_le_bytes(self.0.split_off(..4)?.try_into().ok()?))
    }

    fn bytes(&mut self) -> Option<&'a [u8]> {
        let length = self.number()?.try_into().ok()?;
        self.0.split_off(..length)
    }

    fn text(&mut self) -> Option<String> {
        str::from_utf8(self.bytes()?).ok().map(str::to_owned)
    }

    /// Grows only as items are read, so a false count allocates nothing.
    fn list<T>(&mut self, item: impl Fn(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        (0..self.number()?).map(|_| item(self)).collect()
    }

    fn device(&mut self) -> Option<DeviceInfo> {
        Some(DeviceInfo {
            bus: self.choice(&BUSES)?,
            path: self.text()?,
        })
    }

    fn operand(&mut self) -> Option<(Role, Operand)> {
        let role = self.choice(&ROLES)?;
        let operand = Operand {
            element_type: self.number()?,
            shape: self.list(|fields| fields.number().map(u32::cast_signed))?,
            scale: f32::from_bits(self.number()?),
            zero_point: self.number()?.cast_signed(),
        };
        Some((role, operand))
    }
}

/// Lengths are cut to 32 bits: the channel refuses a message in which that could matter.
struct Writer<'a>(&'a mut Vec<u8>);

impl Writer<'_> {
    fn byte(&mut self, byte: u8) -> &mut Self {
        self.raw(&[byte])
    }

    fn choice<T: PartialEq>(&mut self, choices: &[T], chosen: &T) -> &mut Self {
        self.byte(
            choices
                .iter()
                .position(|choice| choice == chosen)
                .map_or(u8::MAX, |index| index as u8),
        )
    }

    fn number(&mut self, number: u32) -> &mut Self {
        self.raw(&number.to_le_bytes())
    }

    fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.number(bytes.len() as u32).raw(bytes)
    }

    fn raw(&mut self, bytes: &[u8]) -> &mut Self {
        self.0.extend_from_slice(bytes);
        self
    }

    fn list<T>(
        &mut self,
        items: &[T],
        item: impl for<'w> Fn(&'w mut Self, &T) -> &'w mut Self,
    ) -> &mut Self {
        items.iter().fold(self.number(items.len() as u32), item)
    }

    fn device(&mut self, device: &DeviceInfo) -> &mut Self {
        self.choice(&BUSES, &device.bus)
            .bytes(device.path.as_bytes())
    }

    fn operand(&mut self, (role, operand): &(Role, Operand)) -> &mut Self {
        self.choice(&ROLES, role)
            .number(operand.element_type)
            .list(&operand.shape, |out, length| {
                out.number(length.cast_unsigned())
            })
            .number(operand.scale.to_bits())
            .number(operand.zero_point.cast_unsigned())
    }
}

/// Panics unless `bytes` are refused, or mean a message that is written as just those bytes.
#[cfg(any(test, fuzzing))]
pub fn check_worker_message(bytes: &[u8]) {
    if let Some(request) = Request::parse(bytes) {
        assert_eq!(written(|out| request.write(out)), bytes);
    }
    if let Some(reply) = Reply::parse(bytes) {
        assert_eq!(written(|out| reply.write(out)), bytes);
    }
}

#[cfg(any(test, fuzzing))]
fn written(write: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut bytes = Vec::new();
    write(&mut bytes);
    bytes
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn load_request() -> Request {
        let operand = Operand {
            element_type: 9,
            shape: vec![1, 28],
            scale: 0.5,
            zero_point: -128,
        };
        let operands = ROLES.map(|role| (role, operand.clone())).into();
        Request::Load(Program {
            code: [1, 2, 3].into(),
            operands,
        })
    }

    #[test]
    fn messages_parse_as_they_were_written() {
        let requests = [
            Request::Hello,
            Request::List,
            Request::Open {
                path: "/dev/apex_0".to_owned(),
                clock: Some(ClockSpeed::High),
            },
            load_request(),
            Request::Invoke { program: 7 },
            Request::Unload { program: 7 },
        ];
        for request in requests {
            assert_eq!(
                Request::parse(&written(|out| request.write(out))),
                Some(request)
            );
        }
        let replies = [
            Reply::Devices(vec![DeviceInfo {
                bus: Bus::Usb,
                path: "/sys/bus/usb/devices/2-1".to_owned(),
            }]),
            Reply::Loaded {
                program: 7,
                sizes: vec![28, 10],
            },
            Reply::Done,
            Reply::Failed("why".to_owned()),
        ];
        for reply in replies {
            assert_eq!(Reply::parse(&written(|out| reply.write(out))), Some(reply));
        }
    }

    #[test]
    fn a_message_that_is_cut_short_or_runs_on_is_refused() {
        let mut bytes = written(|out| load_request().write(out));
        assert!((0..bytes.len()).all(|length| Request::parse(&bytes[..length]).is_none()));
        bytes.push(0);
        assert_eq!(Request::parse(&bytes), None);
    }

    proptest! {
        #[test]
        fn a_damaged_message_is_refused_or_means_its_bytes(at: prop::sample::Index, byte: u8) {
            let mut bytes = written(|out| load_request().write(out));
            *at.get_mut(&mut bytes) = byte;
            check_worker_message(&bytes);
        }
    }
}
