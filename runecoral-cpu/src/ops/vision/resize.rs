//! Resizing images.

use runecoral_kernels::image::{Bilinear, Interpolation, Sampling};
use runecoral_model::{
    memory::Lease,
    tensor::ElementType::{Float32, Int8, Int16, UInt8},
};

use crate::{
    error::OpResult,
    operator::{Kernel, Node},
    ops::common::{copy_bytes, element_size},
};

/// What both operators start from.
struct Resize {
    /// Height, width and channels of the input.
    shape: [usize; 3],
    size: [usize; 2],
    sampling: Sampling,
    /// For the tables of positions.
    lease: Lease,
}

impl Resize {
    fn new(node: &mut Node) -> OpResult<Resize> {
        let [input, wanted] = node.inputs()?;
        let [images, shape @ ..] = input.dimensions::<4>()?;
        let [height @ (1..), width @ (1..)] = wanted.sizes()?[..] else {
            return Err(invalid!(
                "{wanted} should hold a height and a width above zero"
            ));
        };
        ensure!(shape[0] > 0 && shape[1] > 0, "{input} has no pixels");
        node.output_like(input, &[images, height, width, shape[2]])?;
        let align_corners = node.option("align_corners")?;
        let half_pixel_centers = node.option("half_pixel_centers")?;
        let lease = node.lease((height + width).saturating_mul(32))?;
        Ok(Resize {
            shape,
            size: [height, width],
            sampling: Sampling {
                align_corners,
                half_pixel_centers,
            },
            lease,
        })
    }
}

pub(super) fn bilinear(node: &mut Node) -> OpResult<Kernel> {
    let element_type = node
        .input(0)?
        .of_types(&[Float32, UInt8, Int8, Int16])?
        .element_type();
    let Resize {
        shape,
        size,
        sampling,
        lease,
    } = Resize::new(node)?;
    ensure!(
        !(sampling.align_corners && sampling.half_pixel_centers),
        "align_corners and half_pixel_centers exclude each other"
    );
    if shape[..2] == size {
        return Ok(Kernel::identity());
    }
    let interpolation = match element_type {
        Int8 | Int16 => Interpolation::FixedPoint,
        _ => Interpolation::Float,
    };
    let resize = Bilinear::new(node.cpu(), shape, size, sampling, interpolation);
    let scratch = resize.scratch_len(node.threads());
    let kernel = Kernel::new(move |run| {
        match element_type {
            Float32 => resize.run_f32(
                run.inputs.get(0)?,
                run.outputs.get(0)?,
                run.scratch,
                run.threads,
            ),
            UInt8 => resize.run_u8(
                run.inputs.get(0)?,
                run.outputs.get(0)?,
                run.scratch,
                run.threads,
            ),
            Int8 => resize.run_i8(
                run.inputs.get(0)?,
                run.outputs.get(0)?,
                run.scratch,
                run.threads,
            ),
            _ => resize.run_i16(
                run.inputs.get(0)?,
                run.outputs.get(0)?,
                run.scratch,
                run.threads,
            ),
        }
        Ok(())
    });
    Ok(kernel.with_scratch(scratch).keeping(lease))
}

pub(super) fn nearest(node: &mut Node) -> OpResult<Kernel> {
    let element = element_size(node.input(0)?)?;
    let Resize {
        shape,
        size,
        sampling,
        lease,
    } = Resize::new(node)?;
    let [rows, columns] = [0, 1].map(|axis| {
        let (from, to) = sampling.spans(shape[axis], size[axis]);
        let offset = if sampling.half_pixel_centers {
            0.5
        } else {
            0.0
        };
        let source = |index: usize| {
            let mut position = (index as f32 + offset) * (from as f32 / to as f32);
            if sampling.align_corners {
                position = position.round();
            }
            (position as usize).min(shape[axis] - 1)
        };
        (0..size[axis]).map(source).collect::<Vec<_>>()
    });
    let kernel = Kernel::new(move |run| {
        let pixel = shape[2] * element;
        let row_len = shape[1] * pixel;
        let line_len = size[1] * pixel;
        let images = run.inputs.bytes(0)?.chunks_exact(shape[0] * row_len);
        let outputs = run.outputs.bytes(0)?.chunks_exact_mut(size[0] * line_len);
        for (image, output) in images.zip(outputs) {
            for (line, &row) in rows.iter().enumerate() {
                if line > 0 && rows[line - 1] == row {
                    output.copy_within((line - 1) * line_len..line * line_len, line * line_len);
                    continue;
                }
                let pixels = output[line * line_len..].chunks_exact_mut(pixel);
                for (to, column) in pixels.zip(&columns) {
                    copy_bytes(&image[row * row_len + column * pixel..][..pixel], to);
                }
            }
        }
        Ok(())
    });
    Ok(kernel.keeping(lease))
}
