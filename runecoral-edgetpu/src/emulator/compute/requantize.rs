//! From a sum to an output value, as the chip rounds it: in float32, with halves to even.

use runecoral_kernels::indirect::OutputRange;

/// Eight quartic pieces.
#[derive(Debug, Clone, Copy)]
pub struct Spline {
    /// Lowest power first.
    pub pieces: [[f32; 5]; 8],
    pub breakpoints: [f32; 7],
    /// Whether it holds only the positive half of an odd function, as for TANH.
    pub is_one_sided: bool,
}

impl Spline {
    /// Whether it is tanh for positive values, in the steps of 1/128 that TensorFlow Lite gives it.
    pub fn is_tanh(&self) -> bool {
        let mut points = (0..27u8).map(|quarters| f32::from(quarters) / 4.0);
        points.all(|x| (self.at(x) - 128.0 * x.tanh()).abs() < 0.5)
    }

    fn at(&self, x: f32) -> f32 {
        let piece = self.breakpoints.iter().filter(|&&start| start <= x).count();
        let [lower @ .., highest] = self.pieces[piece];
        lower
            .iter()
            .rfold(highest, |y, coefficient| y * x + coefficient)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SplineUse {
    Plain,
    /// It is evaluated at the magnitude, and gets the sign.
    Odd,
    /// Powers of 4 are taken out first, and their inverse roots put back.
    InverseRoot,
}

#[derive(Debug, Clone, Copy)]
pub struct Curve {
    pub spline: Spline,
    pub usage: SplineUse,
}

impl Curve {
    fn at(&self, x: f32) -> f32 {
        match self.usage {
            SplineUse::Plain => self.spline.at(x),
            SplineUse::Odd if x == 0.0 => 0.0,
            SplineUse::Odd => x.signum() * self.spline.at(x.abs()),
            SplineUse::InverseRoot => {
                let wide = f64::from(x);
                let exponent = if wide.is_normal() {
                    (wide.to_bits() >> 52 & 0x7FF) as i32 - 1023
                } else {
                    -1
                };
                let root = 0.5f64.powi(exponent.div_euclid(2));
                let y = self.spline.at((wide * root * root) as f32);
                (f64::from(y) * root) as f32
            }
        }
    }
}

/// What becomes of each sum.
#[derive(Debug, Clone, Copy)]
pub struct OutputStage {
    /// Added to it, like a bias.
    pub offset: i32,
    /// Multiplies each channel's own scale.
    pub scale: f32,
    pub lower: f32,
    pub upper: f32,
    pub curve: Option<Curve>,
    pub zero_point: u16,
    /// Bytes in an output value.
    pub width: usize,
}

impl OutputStage {
    /// Only scales and rounds, to a byte.
    pub fn scaling(scale: f32) -> OutputStage {
        OutputStage {
            offset: 0,
            scale,
            lower: f32::NEG_INFINITY,
            upper: f32::INFINITY,
            curve: None,
            zero_point: 0,
            width: 1,
        }
    }

    /// `sum` includes the offset, and `scale` the stage's own.
    #[inline]
    pub fn apply(&self, sum: i64, scale: f32) -> u16 {
        let mut y = (sum as f32 * scale).max(self.lower).min(self.upper);
        if let Some(curve) = &self.curve {
            y = curve.at(y);
        }
        self.rounded(y)
    }

    #[inline]
    fn rounded(&self, y: f32) -> u16 {
        let largest = if self.width == 1 { 255 } else { 65535 };
        // Beyond this, every result is clamped alike.
        let bounded = y.clamp(-1e6, 1e6);
        let shifted = round_small(bounded).saturating_add(self.zero_point.into());
        shifted.clamp(0, largest) as u16
    }

    /// The stage as the fast kernels take it, unless it is beyond them. Rounding keeps the order
    /// of values, so the limits may be rounded and applied afterwards.
    pub fn output_range(&self) -> Option<OutputRange> {
        let zero_point = u8::try_from(self.zero_point).ok()?;
        (self.width == 1 && self.curve.is_none()).then(|| OutputRange {
            zero_point,
            min: self.rounded(self.lower) as u8,
            max: self.rounded(self.upper) as u8,
        })
    }
}

/// Rounds a magnitude below 2²² with halves to even. Unlike `round_ties_even`, it is never a call.
#[inline(always)]
pub fn round_small(y: f32) -> i32 {
    const NO_FRACTION: f32 = 12_582_912.0;
    (y + NO_FRACTION)
        .to_bits()
        .wrapping_sub(NO_FRACTION.to_bits()) as i32
}
