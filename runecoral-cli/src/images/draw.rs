//! Draws results over a photo.

use std::convert::Infallible;

use embedded_graphics::{
    mono_font::{MonoTextStyle, iso_8859_1::FONT_8X13_BOLD},
    pixelcolor::Rgb888,
    prelude::*,
    primitives::{Circle, Line, PrimitiveStyle, Rectangle},
    text::{Baseline, Text},
};
use runecoral::tasks::{
    Bounds, Detection, HeatMap, Keypoint, Pose, Segmentation,
    image::{Rgb, RgbImage},
};

use super::answer::{Answer, name};

/// Light enough for black text. Seventeen is prime, so that common classes such as 0, 16 and 32
/// differ.
const PALETTE: [u32; 17] = [
    0x3ddc84, 0xff9f1c, 0x4cc9f0, 0xff6b9d, 0xffe14d, 0xb892ff, 0x2ee6d6, 0xff7a59, 0xb5e655,
    0x7aa2ff, 0xf48ff2, 0xe0b878, 0x9be8c0, 0xffb3b3, 0xc7d3ff, 0xd9d26a, 0xff5c5c,
];
/// Keypoints that score less are guesses.
const VISIBLE: f32 = 0.2;
const CAPTION_HEIGHT: i32 = 15;
const CAPTION_LETTERS: usize = 40;

pub fn draw(photo: &mut RgbImage, answer: &Answer) {
    let scale = ((photo.width().max(photo.height()) + 300) / 650).max(1) as i32;
    let mut canvas = Canvas {
        photo,
        scale,
        zoom: 1,
        captions: Vec::new(),
        boxes: Vec::new(),
    };
    match answer {
        Answer::Classes(classes) => {
            for class in classes {
                canvas.caption(
                    Rectangle::zero(),
                    class.index,
                    &name(class.index, &class.label),
                    class.score,
                );
            }
        }
        Answer::Objects(objects) => canvas.objects(objects),
        Answer::Mask(mask) => canvas.mask(mask),
        Answer::Poses(poses) => poses
            .iter()
            .enumerate()
            .for_each(|(index, pose)| canvas.skeleton(index, pose)),
    }
}

/// Dims the photo where it is cold, and tints it from red to yellow as it gets hot.
pub fn heat(photo: &mut RgbImage, heat: &HeatMap) {
    for (x, y, pixel) in photo.enumerate_pixels_mut() {
        let level = heat.at(x as usize, y as usize);
        let tint = [2.0 * level, 2.0 * level - 1.0, 0.5 - 2.0 * level];
        for (value, tint) in pixel.0.iter_mut().zip(tint) {
            *value = value.midpoint((255.0 * tint) as u8);
        }
    }
}

fn colour(index: usize) -> Rgb888 {
    let [_, red, green, blue] = PALETTE[index % PALETTE.len()].to_be_bytes();
    Rgb888::new(red, green, blue)
}

fn point(x: f32, y: f32) -> Point {
    Point::new(x as i32, y as i32)
}

struct Canvas<'a> {
    photo: &'a mut RgbImage,
    /// Lines and letters grow with the photo.
    scale: i32,
    /// The side of one drawn pixel: `scale` for letters, otherwise 1.
    zoom: i32,
    /// Where captions stand, in units of `scale`.
    captions: Vec<Rectangle>,
    /// The objects, in the same units.
    boxes: Vec<Rectangle>,
}

impl Canvas<'_> {
    fn paint(&mut self, shape: impl Drawable<Color = Rgb888>) {
        let Ok(_) = shape.draw(self);
    }

    fn objects(&mut self, objects: &[Detection]) {
        let outline = |found: &Detection| {
            let Bounds {
                left,
                top,
                right,
                bottom,
            } = found.bounds;
            Rectangle::with_corners(point(left, top), point(right, bottom))
        };
        let scale = self.scale;
        let scaled =
            |area: Rectangle| Rectangle::new(area.top_left / scale, area.size / scale as u32);
        self.boxes = objects
            .iter()
            .map(|found| scaled(outline(found)).offset(1))
            .collect();
        for (position, found) in objects.iter().enumerate() {
            let name = name(found.index, &found.label);
            self.caption(self.boxes[position], found.index, &name, found.score);
        }
        for found in objects.iter().rev() {
            let style = PrimitiveStyle::with_stroke(colour(found.index), 2 * scale as u32);
            self.paint(outline(found).into_styled(style));
        }
    }

    fn mask(&mut self, segmentation: &Segmentation) {
        // By convention class 0 is the background, unless its label says otherwise.
        let first = segmentation.regions.iter().find(|region| region.index == 0);
        let label = first.and_then(|region| region.label.as_deref());
        let has_background = !segmentation.is_of_objects
            && label.is_none_or(|label| label.to_lowercase().contains("background"));
        let is_painted = |index: usize| {
            index != usize::from(Segmentation::NO_CLASS) && (index != 0 || !has_background)
        };
        for (pixel, index) in self
            .photo
            .pixels_mut()
            .zip(segmentation.mask.iter().map(|&index| usize::from(index)))
        {
            let tint = if is_painted(index) {
                colour(index)
            } else {
                Rgb888::BLACK
            };
            for (value, tint) in pixel.0.iter_mut().zip([tint.r(), tint.g(), tint.b()]) {
                *value = value.midpoint(tint);
            }
        }
        for region in segmentation
            .regions
            .iter()
            .filter(|region| is_painted(region.index))
        {
            self.caption(
                Rectangle::zero(),
                region.index,
                &name(region.index, &region.label),
                region.share,
            );
        }
    }

    fn skeleton(&mut self, index: usize, pose: &Pose) {
        let visible =
            |keypoint: Keypoint| (keypoint.score >= VISIBLE).then(|| point(keypoint.x, keypoint.y));
        let (points, scale) = (pose.keypoints.map(visible), self.scale as u32);
        for &[from, to] in Pose::LIMBS {
            if let Some((from, to)) = points[from].zip(points[to]) {
                self.paint(
                    Line::new(from, to)
                        .into_styled(PrimitiveStyle::with_stroke(colour(index), 3 * scale)),
                );
            }
        }
        for centre in points.into_iter().flatten() {
            self.paint(
                Circle::with_center(centre, 7 * scale)
                    .into_styled(PrimitiveStyle::with_fill(Rgb888::BLACK)),
            );
            self.paint(
                Circle::with_center(centre, 5 * scale)
                    .into_styled(PrimitiveStyle::with_fill(Rgb888::WHITE)),
            );
        }
    }

    /// The first place beside `subject`, or else further down, that hides no caption and little of
    /// any box.
    fn free_place(&self, subject: Rectangle, size: Size) -> Option<Rectangle> {
        let last = Point::zero() + self.size() / self.scale as u32 - size;
        let corner = subject.top_left;
        let beside = [
            corner - size.y_axis(),
            corner + subject.size.y_axis(),
            corner + subject.size.x_axis(),
            corner - size.x_axis(),
        ];
        let lines = (corner.y..=last.y).step_by(CAPTION_HEIGHT as usize);
        let places = beside
            .into_iter()
            .chain(lines.map(|y| Point::new(corner.x, y)));
        let area = |rectangle: Rectangle| {
            u64::from(rectangle.size.width) * u64::from(rectangle.size.height)
        };
        let is_free = |place: &Rectangle| {
            let covered = |other: &Rectangle| area(other.intersection(place));
            self.captions.iter().all(|other| covered(other) == 0)
                && self
                    .boxes
                    .iter()
                    .all(|other| 5 * covered(other) <= area(*other))
        };
        let inside = places.map(|place| place.component_min(last).component_max(Point::zero()));
        inside
            .map(|place| Rectangle::new(place, size))
            .find(is_free)
    }

    /// Writes beside `subject`, if there is room.
    fn caption(&mut self, subject: Rectangle, index: usize, name: &str, part: f32) {
        let text = format!(
            "{}: {:.0}%",
            name.chars().take(CAPTION_LETTERS).collect::<String>(),
            100.0 * part
        );
        let width = text.chars().count() as u32 * FONT_8X13_BOLD.character_size.width + 4;
        let size = Size::new(width, CAPTION_HEIGHT as u32);
        let Some(area) = self.free_place(subject, size) else {
            return;
        };
        self.captions.push(area);
        self.zoom = self.scale;
        self.paint(area.into_styled(PrimitiveStyle::with_fill(colour(index))));
        let letters = MonoTextStyle::new(&FONT_8X13_BOLD, Rgb888::BLACK);
        self.paint(Text::with_baseline(
            &text,
            area.top_left + Point::new(2, 1),
            letters,
            Baseline::Top,
        ));
        self.zoom = 1;
    }
}

impl OriginDimensions for Canvas<'_> {
    fn size(&self) -> Size {
        self.photo.dimensions().into()
    }
}

impl DrawTarget for Canvas<'_> {
    type Color = Rgb888;
    type Error = Infallible;

    fn draw_iter<I: IntoIterator<Item = Pixel<Rgb888>>>(
        &mut self,
        pixels: I,
    ) -> Result<(), Infallible> {
        for Pixel(at, colour) in pixels {
            for Point { x, y } in
                Rectangle::new(at * self.zoom, Size::new_equal(self.zoom as u32)).points()
            {
                // Negative places wrap around to ones outside the photo.
                if let Some(pixel) = self.photo.get_pixel_mut_checked(x as u32, y as u32) {
                    *pixel = Rgb([colour.r(), colour.g(), colour.b()]);
                }
            }
        }
        Ok(())
    }
}
