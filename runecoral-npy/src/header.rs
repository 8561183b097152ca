//! The header of an `.npy` file: a Python dictionary of `descr`, `fortran_order` and `shape`.
//!
//! It is read by hand because `npyz` multiplies a header's dimensions unchecked, which panics.

use std::fmt::{self, Display, Formatter};
use std::io::{Error, Result};

const MAGIC: &[u8] = b"\x93NUMPY";
/// numpy starts the data at a multiple of this.
const ALIGNMENT: usize = 64;

/// Which axis varies fastest in the data: the last, or the first.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Order {
    RowMajor,
    ColumnMajor,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum ByteOrder {
    Little,
    Big,
    /// Of single bytes, which have none.
    Irrelevant,
}

impl ByteOrder {
    pub const NATIVE: Self = if cfg!(target_endian = "big") {
        Self::Big
    } else {
        Self::Little
    };
}

/// numpy's type string, such as `<f4`.
#[derive(Debug, Clone, PartialEq)]
pub struct Dtype {
    pub byte_order: ByteOrder,
    /// A letter and a size, such as `f4`.
    pub name: String,
}

impl Dtype {
    fn parse(text: &str) -> Result<Self> {
        let byte_order = match text.chars().next() {
            Some('<') => ByteOrder::Little,
            Some('>') => ByteOrder::Big,
            Some('=') => ByteOrder::NATIVE,
            Some('|') => ByteOrder::Irrelevant,
            _ => return Err(damaged("a type such as '<f4'")),
        };
        let name = text[1..].to_owned();
        if name.starts_with('O') {
            return Err(Error::other(
                "it holds pickled objects; for strings, save array.astype('S')",
            ));
        }
        Ok(Self { byte_order, name })
    }

    pub fn letter(&self) -> Option<char> {
        self.name.chars().next()
    }

    /// The bytes of one element, if the name states any.
    pub fn size(&self) -> Option<usize> {
        let count: usize = self.name.get(1..)?.parse().ok()?;
        let unit = if self.letter()? == 'U' { 4 } else { 1 };
        count.checked_mul(unit).filter(|&size| size > 0)
    }

    pub fn is_byte_swapped(&self) -> bool {
        ![ByteOrder::NATIVE, ByteOrder::Irrelevant].contains(&self.byte_order)
    }
}

impl Display for Dtype {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let sign = match self.byte_order {
            ByteOrder::Little => '<',
            ByteOrder::Big => '>',
            ByteOrder::Irrelevant => '|',
        };
        write!(f, "{sign}{}", self.name.escape_debug())
    }
}

#[derive(Debug, PartialEq)]
pub struct Header {
    pub dtype: Dtype,
    pub order: Order,
    pub shape: Vec<usize>,
}

impl Header {
    /// Returns the header, and the data that follows it.
    pub fn parse(file: &[u8]) -> Result<(Self, &[u8])> {
        let Some(rest) = file.strip_prefix(MAGIC) else {
            return Err(Error::other("it does not start with numpy's signature"));
        };
        let cut_short = || Error::other("its header is cut short");
        let (length, rest) = match *rest {
            [1, 0, a, b, ref rest @ ..] => (u32::from_le_bytes([a, b, 0, 0]), rest),
            [2 | 3, 0, a, b, c, d, ref rest @ ..] => (u32::from_le_bytes([a, b, c, d]), rest),
            [] | [_] | [1..=3, 0, ..] => return Err(cut_short()),
            [major, minor, ..] => {
                return Err(Error::other(format!(
                    "its format has the unknown version {major}.{minor}"
                )));
            }
        };
        let (text, data) = rest
            .split_at_checked(length as usize)
            .ok_or_else(cut_short)?;
        let header = Tokens(&String::from_utf8_lossy(text)).dictionary()?;
        Ok((header, data))
    }

    /// The start of a file of version 1.0, up to its data.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let sizes: Vec<_> = self.shape.iter().map(usize::to_string).collect();
        let shape = match &sizes[..] {
            [only] => format!("({only},)"),
            _ => format!("({})", sizes.join(", ")),
        };
        let fortran_order = match self.order {
            Order::RowMajor => "False",
            Order::ColumnMajor => "True",
        };
        let text = format!(
            "{{'descr': '{}', 'fortran_order': {fortran_order}, 'shape': {shape}, }}",
            self.dtype
        );

        let version = [1, 0];
        let text_start = MAGIC.len() + version.len() + size_of::<u16>();
        let data_start = (text_start + text.len() + 1).next_multiple_of(ALIGNMENT);
        let length = u16::try_from(data_start - text_start)
            .map_err(|_| Error::other("it has too many dimensions for numpy"))?;
        let mut bytes = [MAGIC, &version, &length.to_le_bytes(), text.as_bytes()].concat();
        bytes.resize(data_start - 1, b' ');
        bytes.push(b'\n');
        Ok(bytes)
    }
}

fn damaged(expected: &str) -> Error {
    Error::other(format!("its header is damaged: expected {expected}"))
}

/// The text that is still to be read.
struct Tokens<'a>(&'a str);

impl<'a> Tokens<'a> {
    fn dictionary(mut self) -> Result<Header> {
        let mut dtype = None;
        let mut order = None;
        let mut shape = None;
        self.expect("{")?;
        self.items("}", |tokens| {
            let key = tokens.string()?;
            tokens.expect(":")?;
            match key {
                "descr" => dtype = Some(tokens.dtype()?),
                "fortran_order" => order = Some(tokens.order()?),
                "shape" => shape = Some(tokens.shape()?),
                _ => return Err(damaged("'descr', 'fortran_order' or 'shape'")),
            }
            Ok(())
        })?;
        if !self.0.trim().is_empty() {
            return Err(damaged("nothing after the dictionary"));
        }
        Ok(Header {
            dtype: dtype.ok_or_else(|| damaged("'descr'"))?,
            order: order.ok_or_else(|| damaged("'fortran_order'"))?,
            shape: shape.ok_or_else(|| damaged("'shape'"))?,
        })
    }

    fn dtype(&mut self) -> Result<Dtype> {
        if self.accept("[") {
            return Err(Error::other("it holds records, not numbers or strings"));
        }
        Dtype::parse(self.string()?)
    }

    fn order(&mut self) -> Result<Order> {
        if self.accept("True") {
            return Ok(Order::ColumnMajor);
        }
        self.expect("False").map(|()| Order::RowMajor)
    }

    fn shape(&mut self) -> Result<Vec<usize>> {
        // Writers other than numpy's may give a list.
        let close = if self.accept("[") {
            "]"
        } else {
            self.expect("(").map(|()| ")")?
        };
        let mut shape = Vec::new();
        self.items(close, |tokens| tokens.size().map(|size| shape.push(size)))?;
        Ok(shape)
    }

    fn size(&mut self) -> Result<usize> {
        let text = self.0.trim_start();
        self.0 = text.trim_start_matches(|letter: char| letter.is_ascii_digit());
        let digits = &text[..text.len() - self.0.len()];
        digits.parse().map_err(|_| damaged("a dimension's size"))
    }

    fn string(&mut self) -> Result<&'a str> {
        let text = self.0.trim_start();
        let quoted_by = |quote| text.strip_prefix(quote)?.split_once(quote);
        let (string, rest) = quoted_by('\'')
            .or_else(|| quoted_by('"'))
            .ok_or_else(|| damaged("a string"))?;
        self.0 = rest;
        Ok(string)
    }

    /// Reads items up to `close`. Commas separate them, and one may follow the last.
    fn items(&mut self, close: &str, mut item: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        while !self.accept(close) {
            item(self)?;
            if !self.accept(",") {
                return self.expect(close);
            }
        }
        Ok(())
    }

    fn accept(&mut self, token: &str) -> bool {
        let rest = self.0.trim_start().strip_prefix(token);
        self.0 = rest.unwrap_or(self.0);
        rest.is_some()
    }

    fn expect(&mut self, token: &str) -> Result<()> {
        self.accept(token)
            .then_some(())
            .ok_or_else(|| damaged(token))
    }
}
