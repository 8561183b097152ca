//! How cameras lay out and encode colours.

/// The layout of a [`Frame`](crate::tasks::Frame)'s bytes. Every sample is one byte.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum PixelFormat {
    /// Red, green and blue.
    Rgb,
    /// Blue, green and red, as in OpenCV.
    Bgr,
    /// Red, green, blue and a byte that is ignored.
    Rgba,
    /// Blue, green, red and a byte that is ignored.
    Bgra,
    /// One brightness.
    Grey,
    /// A plane of Y, and one of U and V in turn at half the width and height.
    Nv12,
    /// Like NV12 with V before U, as on Android.
    Nv21,
    /// Planes of Y, U and V, the last two at half the width and height.
    I420,
    /// Planes of Y, U and V, the last two at half the width.
    I422,
    /// Planes of Y, U and V of one size.
    I444,
    /// Y, U, Y and V for each pair of pixels.
    Yuyv,
    /// U, Y, V and Y for each pair of pixels.
    Uyvy,
}

/// The bytes that black and white have in a YUV or grey frame.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum ColourRange {
    /// 16 and 235, as in most video. The default for YUV.
    Limited,
    /// 0 and 255, as in JPEG. The default for grey.
    Full,
}

/// The weights that made Y, U and V from red, green and blue.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ColourMatrix {
    /// ITU-R BT.601, as in JPEG and most USB cameras. The default.
    Bt601,
    /// ITU-R BT.709, as in most HD video.
    Bt709,
}

/// A plane's bytes seen as a picture of its own, which is resized in one pass.
#[derive(Debug, Clone, Copy)]
pub struct Sampling {
    pub plane: usize,
    /// The bytes in one of its pixels.
    pub channels: usize,
    /// How many of the frame's pixels one of its pixels covers, across and down.
    pub step: [usize; 2],
}

/// Where one colour component is: in which sampling, and which of its channels.
pub type Component = [usize; 2];

impl PixelFormat {
    pub(super) fn samplings(self) -> &'static [Sampling] {
        const fn of(plane: usize, channels: usize, step: [usize; 2]) -> Sampling {
            Sampling {
                plane,
                channels,
                step,
            }
        }
        const fn planar(step: [usize; 2]) -> [Sampling; 3] {
            [of(0, 1, [1, 1]), of(1, 1, step), of(2, 1, step)]
        }
        match self {
            Self::Rgb | Self::Bgr => const { &[of(0, 3, [1, 1])] },
            Self::Rgba | Self::Bgra => const { &[of(0, 4, [1, 1])] },
            Self::Grey => const { &[of(0, 1, [1, 1])] },
            Self::Nv12 | Self::Nv21 => const { &[of(0, 1, [1, 1]), of(1, 2, [2, 2])] },
            Self::I420 => const { &planar([2, 2]) },
            Self::I422 => const { &planar([2, 1]) },
            Self::I444 => const { &planar([1, 1]) },
            Self::Yuyv | Self::Uyvy => const { &[of(0, 2, [1, 1]), of(0, 4, [2, 1])] },
        }
    }

    /// Red, green and blue, or Y, U and V.
    pub(super) fn components(self) -> [Component; 3] {
        match self {
            Self::Rgb | Self::Rgba => [[0, 0], [0, 1], [0, 2]],
            Self::Bgr | Self::Bgra => [[0, 2], [0, 1], [0, 0]],
            Self::Grey => [[0, 0]; 3],
            Self::Nv12 => [[0, 0], [1, 0], [1, 1]],
            Self::Nv21 => [[0, 0], [1, 1], [1, 0]],
            Self::I420 | Self::I422 | Self::I444 => [[0, 0], [1, 0], [2, 0]],
            Self::Yuyv => [[0, 0], [1, 1], [1, 3]],
            Self::Uyvy => [[0, 1], [1, 0], [1, 2]],
        }
    }

    pub(super) fn plane_count(self) -> usize {
        self.samplings().last().map_or(0, |last| last.plane + 1)
    }

    pub(super) fn is_yuv(self) -> bool {
        self.samplings().len() > 1
    }
}

/// From three components to red, green and blue, in fixed point.
#[derive(Debug, Clone, Copy)]
pub struct ColourConversion {
    black: i32,
    luma: i32,
    red_from_v: i32,
    green_from_u: i32,
    green_from_v: i32,
    blue_from_u: i32,
}

impl ColourConversion {
    const FRACTION_BITS: u32 = 14;

    pub fn new(range: ColourRange, matrix: ColourMatrix) -> ColourConversion {
        let [red, blue] = match matrix {
            ColourMatrix::Bt601 => [0.299, 0.114],
            ColourMatrix::Bt709 => [0.2126, 0.0722],
        };
        let green = 1.0 - red - blue;
        let [black, luma_steps, chroma_steps] = match range {
            ColourRange::Limited => [16, 219, 224],
            ColourRange::Full => [0, 255, 255],
        };
        let fixed = |weight: f64, steps: i32| {
            let real = weight * 255.0 / f64::from(steps);
            (real * f64::from(1 << Self::FRACTION_BITS)).round() as i32
        };
        ColourConversion {
            black,
            luma: fixed(1.0, luma_steps),
            red_from_v: fixed(2.0 * (1.0 - red), chroma_steps),
            green_from_u: fixed(2.0 * (1.0 - blue) * blue / green, chroma_steps),
            green_from_v: fixed(2.0 * (1.0 - red) * red / green, chroma_steps),
            blue_from_u: fixed(2.0 * (1.0 - blue), chroma_steps),
        }
    }

    #[inline]
    pub fn rgb(&self, [y, u, v]: [u8; 3]) -> [u8; 3] {
        let half = 1 << (Self::FRACTION_BITS - 1);
        let luma = (i32::from(y) - self.black) * self.luma + half;
        let u = i32::from(u) - 128;
        let v = i32::from(v) - 128;
        let red = luma + self.red_from_v * v;
        let green = luma - self.green_from_u * u - self.green_from_v * v;
        let blue = luma + self.blue_from_u * u;
        [red, green, blue].map(|value| (value >> Self::FRACTION_BITS).clamp(0, 255) as u8)
    }
}
