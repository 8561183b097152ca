//! Where a frame lies in a model's input. Pairs are x, then y.

use std::fmt;

use runecoral_cpu::boxes::Rectangle;

use crate::tasks::results::Bounds;

/// How a frame of another aspect ratio fills the model's input.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Fit {
    /// Each axis is scaled on its own.
    Stretch,
    /// Proportions are kept, with plain bars beside the frame.
    Letterbox,
    /// Proportions are kept, and the frame's centre fills the input.
    Crop,
}

impl fmt::Display for Fit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Fit::Stretch => "stretch",
            Fit::Letterbox => "letterbox",
            Fit::Crop => "crop",
        })
    }
}

/// Where a letterbox puts the frame.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Alignment {
    Centre,
    TopLeft,
}

/// The clockwise turn that makes a frame upright.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub enum Rotation {
    /// It is upright.
    #[default]
    None,
    /// Its left edge is the top.
    Clockwise90,
    /// It is upside down.
    Clockwise180,
    /// Its right edge is the top.
    Clockwise270,
}

impl Rotation {
    /// The size after the turn, or before it.
    pub(super) fn size(self, [width, height]: [usize; 2]) -> [usize; 2] {
        match self {
            Rotation::None | Rotation::Clockwise180 => [width, height],
            Rotation::Clockwise90 | Rotation::Clockwise270 => [height, width],
        }
    }

    /// Where `area` of an upright picture of the size `upright` lies before the turn.
    pub(super) fn undo(self, area: Area, upright: [usize; 2]) -> Area {
        let right_margin = upright[0] - area.left - area.width;
        let bottom_margin = upright[1] - area.top - area.height;
        let corner = match self {
            Rotation::None => area.corner(),
            Rotation::Clockwise90 => [area.top, right_margin],
            Rotation::Clockwise180 => [right_margin, bottom_margin],
            Rotation::Clockwise270 => [bottom_margin, area.left],
        };
        Area::at(corner, self.size(area.size()))
    }
}

/// A rectangle of whole pixels.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Area {
    /// The first column.
    pub left: usize,
    /// The first row.
    pub top: usize,
    /// The number of columns.
    pub width: usize,
    /// The number of rows.
    pub height: usize,
}

impl Area {
    pub(crate) fn at([left, top]: [usize; 2], [width, height]: [usize; 2]) -> Area {
        Area {
            left,
            top,
            width,
            height,
        }
    }

    pub(crate) fn whole(size: [usize; 2]) -> Area {
        Area::at([0, 0], size)
    }

    pub(crate) fn corner(self) -> [usize; 2] {
        [self.left, self.top]
    }

    pub(crate) fn size(self) -> [usize; 2] {
        [self.width, self.height]
    }

    /// The largest area of the given proportions at this one's centre.
    fn inscribe(self, proportions: [usize; 2]) -> Area {
        let ratio = |axis: usize| self.size()[axis] as f64 / proportions[axis] as f64;
        let scale = ratio(0).min(ratio(1));
        let size = proportions.map(|length| ((length as f64 * scale).round() as usize).max(1));
        let margin = |axis: usize| (self.size()[axis] - size[axis]) / 2;
        Area::at([self.left + margin(0), self.top + margin(1)], size)
    }
}

/// Where a frame lay in the model's input. A [`Preprocessor`](crate::tasks::Preprocessor) gives
/// it, and a [`Decoder`](crate::tasks::Decoder) needs it to answer in the frame's pixels.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Placement {
    /// The size of the whole upright frame.
    pub(crate) frame: [usize; 2],
    /// The part of it that the model sees.
    pub(crate) source: Area,
    pub(crate) input: [usize; 2],
    /// The part of the input that shows it.
    pub(crate) target: Area,
}

impl Placement {
    /// For an input that was filled elsewhere, by stretching a whole frame of this size. With a
    /// size of 1 by 1, results are in fractions of the input.
    pub fn stretched(width: usize, height: usize) -> Placement {
        Placement {
            frame: [width, height],
            source: Area::whole([width, height]),
            input: [1, 1],
            target: Area::whole([1, 1]),
        }
    }

    pub(crate) fn new(
        frame: [usize; 2],
        mut source: Area,
        input: [usize; 2],
        fit: Fit,
        alignment: Alignment,
    ) -> Placement {
        let mut target = Area::whole(input);
        match fit {
            Fit::Stretch => {}
            Fit::Letterbox => target = target.inscribe(source.size()),
            Fit::Crop => source = source.inscribe(input),
        }
        if alignment == Alignment::TopLeft {
            target = Area::whole(target.size());
        }
        Placement {
            frame,
            source,
            input,
            target,
        }
    }

    /// The nearest fraction of the input along `axis` that shows the frame. NaN gives the first.
    fn clip(&self, axis: usize, fraction: f32) -> f32 {
        let first = self.target.corner()[axis];
        let last = first + self.target.size()[axis];
        let [low, high] = [first, last].map(|edge| edge as f32 / self.input[axis] as f32);
        fraction.max(low).min(high)
    }

    /// Cuts off what lies in the bars or beyond the input.
    pub(crate) fn clip_rectangle(&self, fractions: Rectangle) -> Rectangle {
        Rectangle {
            top: self.clip(1, fractions.top),
            left: self.clip(0, fractions.left),
            bottom: self.clip(1, fractions.bottom),
            right: self.clip(0, fractions.right),
        }
    }

    /// From a fraction of the input along `axis` to pixels inside the frame.
    pub(crate) fn to_frame(self, axis: usize, fraction: f32) -> f32 {
        let pixel = self.clip(axis, fraction) * self.input[axis] as f32;
        let inside = (pixel - self.target.corner()[axis] as f32) / self.target.size()[axis] as f32;
        self.source.corner()[axis] as f32 + inside.clamp(0.0, 1.0) * self.source.size()[axis] as f32
    }

    pub(crate) fn bounds(&self, fractions: Rectangle) -> Bounds {
        Bounds {
            left: self.to_frame(0, fractions.left),
            top: self.to_frame(1, fractions.top),
            right: self.to_frame(0, fractions.right),
            bottom: self.to_frame(1, fractions.bottom),
        }
    }

    /// From the centre of a pixel along `axis`, counted from the source's corner, to a fraction of
    /// the input.
    pub(crate) fn to_input(self, axis: usize, pixel: usize) -> f32 {
        let inside = (pixel as f32 + 0.5) / self.source.size()[axis] as f32;
        let place = self.target.corner()[axis] as f32 + inside * self.target.size()[axis] as f32;
        place / self.input[axis] as f32
    }
}
