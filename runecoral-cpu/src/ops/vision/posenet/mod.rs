//! Coral's `PosenetDecoderOp`, which ends its PoseNet and BodyPix models.

mod decode;
mod field;

use decode::{Decoder, KEYPOINTS, LIMBS, Pose};
use field::{Field, Point, squared_distance};
use itertools::{Itertools, iproduct};
use runecoral_model::{options::Options, tensor::ElementType};

use super::ranked;
use crate::{
    error::OpResult,
    operator::{Kernel, Node},
};

/// How often a cell follows the long offsets toward each keypoint of its person.
const MASK_STEPS: usize = 3;

/// The outputs are keypoints as `[y, x]` in pixels, their scores, the poses' scores and the number
/// of poses. A fourth input, of long offsets, adds a mask for each pose.
pub(super) fn prepare(node: &mut Node) -> OpResult<Kernel> {
    let options = Options::from_flexbuffer(node.custom_options())?;
    let max_poses = options.get::<usize>("max_detections")?;
    let stride = options.get::<usize>("stride")? as f32;
    let score_threshold = options.get_or("score_threshold", 0.0f32)?;
    let radius = options.get_or("nms_radius", 0.0f32)?;
    ensure!(stride > 0.0, "its stride must be positive");

    let [heat, short_offsets, limb_offsets] = node.inputs()?;
    let size = Field::check(heat, KEYPOINTS)?;
    for (offsets, depth) in [(short_offsets, 2 * KEYPOINTS), (limb_offsets, 4 * LIMBS)] {
        ensure!(
            Field::check(offsets, depth)? == size,
            "{heat} and {offsets} should have one height and width"
        );
    }
    let mut shapes = vec![
        vec![1, max_poses, KEYPOINTS, 2],
        vec![1, max_poses, KEYPOINTS],
        vec![1, max_poses],
        vec![1],
    ];
    if let Some(long_offsets) = node.optional_input(3) {
        shapes.push([[1, max_poses], Field::check(long_offsets, 2 * KEYPOINTS)?].concat());
    }
    ensure!(
        node.output_count() == shapes.len(),
        "it should have {} outputs",
        shapes.len()
    );
    for (index, shape) in shapes.iter().enumerate() {
        node.output(index)?.of_type(ElementType::Float32)?;
        node.set_output_shape(index, shape)?;
    }

    let (mut seeds, lease) = ranked::queue(node, heat.element_count())?;
    let kernel = Kernel::new(move |run| {
        let field = |index, gain| Field::new(run.inputs.operand(index)?, gain);
        let heat = field(0, 1.0)?;
        let short_offsets = field(1, 1.0 / stride)?;
        let limb_offsets = field(2, 1.0 / stride)?;
        let decoder = Decoder {
            heat,
            short_offsets,
            limb_offsets,
            score_threshold,
            radius: radius / stride,
        };
        let poses = decoder.decode(&mut seeds, bytemuck::cast_slice_mut(run.scratch));

        for output in run.outputs.iter_mut() {
            output.fill(0);
        }
        let [points, scores, totals, count] = run
            .outputs
            .split()?
            .map(bytemuck::cast_slice_mut::<u8, f32>);
        for (index, pose) in poses.iter().enumerate() {
            let pixels = &mut points[index * 2 * KEYPOINTS..];
            for (pixel, cell) in pixels.iter_mut().zip(pose.points.as_flattened()) {
                *pixel = cell * stride;
            }
            scores[index * KEYPOINTS..][..KEYPOINTS].copy_from_slice(&pose.scores);
            totals[index] = pose.score;
        }
        count[0] = poses.len() as f32;
        if run.inputs.optional(3).is_some() && !poses.is_empty() {
            draw_masks(&field(3, 1.0 / stride)?, poses, run.outputs.get(4)?);
        }
        Ok(())
    });
    Ok(kernel
        .with_scratch(max_poses.saturating_mul(size_of::<Pose>()))
        .keeping(lease))
}

/// Gives each cell to the pose that is closest to where its long offsets lead.
fn draw_masks(long_offsets: &Field, poses: &[Pose], masks: &mut [f32]) {
    let &Field { height, width, .. } = long_offsets;
    for (y, x) in iproduct!(0..height, 0..width) {
        if runecoral_kernels::interrupt::is_requested() {
            return;
        }
        let pointed: [Point; KEYPOINTS] = std::array::from_fn(|keypoint| {
            long_offsets.follow(
                [y as f32, x as f32],
                [keypoint, KEYPOINTS + keypoint],
                MASK_STEPS,
            )
        });
        let distance = |pose: &Pose| {
            pose.points
                .iter()
                .zip(pointed)
                .map(|(&a, b)| squared_distance(a, b))
                .sum::<f32>()
        };
        let owner = poses
            .iter()
            .map(distance)
            .position_min_by(f32::total_cmp)
            .unwrap_or(0);
        masks[(owner * height + y) * width + x] = 1.0;
    }
}
