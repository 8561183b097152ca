//! The shape of an input that holds a picture.

use runecoral_model::tensor::{ElementType, TensorInfo};

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Layout {
    /// The number of pictures. A frame fills the first.
    pub batch: usize,
    /// Width and height.
    pub size: [usize; 2],
    /// Grey, colour, or colour and one more.
    pub channels: usize,
    pub channels_first: bool,
}

impl Layout {
    pub fn of(input: &TensorInfo) -> Option<Layout> {
        use ElementType::*;
        let (batch, size, channels, channels_first) = match *input.shape() {
            [batch @ (1..), height @ (2..), width, channels @ (1 | 3)] => {
                (batch, [width, height], channels, false)
            }
            [batch @ (1..), channels @ (1 | 3), height, width] => {
                (batch, [width, height], channels, true)
            }
            [1, height, width, 4] => (1, [width, height], 4, false),
            [height @ (2..), width, channels @ (1 | 3)] => (1, [width, height], channels, false),
            [channels @ (1 | 3), height, width] => (1, [width, height], channels, true),
            _ => return None,
        };
        let is_numeric = matches!(
            input.element_type(),
            UInt8 | Int8 | Int16 | Int32 | Float16 | Float32
        );
        (is_numeric && size[0].min(size[1]) > 1).then_some(Layout {
            batch,
            size,
            channels,
            channels_first,
        })
    }

    pub fn is_grey(&self) -> bool {
        self.channels == 1
    }
}

/// Whether the model leaves the picture's size free, and has not been given one.
pub fn lacks_size(input: &TensorInfo) -> bool {
    input.rank() == 4 && input.free_axes().contains(&2) && input.shape()[2] == 1
}

/// The shape of `input` for a picture of this width and height, if the model leaves them free.
pub fn resized_shape(input: &TensorInfo, [width, height]: [usize; 2]) -> Option<[usize; 4]> {
    let &[batch, second, _, last] = input.shape() else {
        return None;
    };
    let is_free = |axis| input.free_axes().contains(&axis);
    match [1, 2, 3].map(is_free) {
        [true, true, _] => Some([batch, height, width, last]),
        [false, true, true] => Some([batch, second, height, width]),
        _ => None,
    }
}
