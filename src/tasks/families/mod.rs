//! The kinds of models. Each module recognises its own outputs and decodes them.
//!
//! To add one, write its module and put it in [`RECOGNISERS`].

mod blazeface;
pub mod classifier;
pub mod family;
mod fomo;
mod grid;
mod mask;
mod movenet;
mod posenet;
mod raw_yolo;
mod rt_detr;
mod split_yolo;
mod ssd;
mod yolo;
mod yolox;

use self::family::{Family, Question, Recogniser};
use super::error::TaskError;

/// Those with the most telling evidence come first.
const RECOGNISERS: [Recogniser; 12] = [
    posenet::recognise,
    ssd::recognise,
    rt_detr::recognise,
    movenet::recognise,
    blazeface::recognise,
    classifier::recognise,
    yolox::recognise,
    split_yolo::recognise,
    yolo::recognise,
    raw_yolo::recognise,
    fomo::recognise,
    mask::recognise,
];

/// The model's family, or `None` if it has no known one.
pub fn recognise(question: &Question) -> Result<Option<Family>, TaskError> {
    let export = question.outline.export.as_ref();
    if let Some(task) = export.and_then(|export| export.task.as_deref())
        && !["classify", "detect", "pose", "segment"].contains(&task)
    {
        let name = if task == "obb" {
            ", oriented boxes"
        } else {
            ""
        };
        return Err(TaskError::OtherKind(format!(
            "an Ultralytics export for the task `{task}`{name}, which is not decoded"
        )));
    }
    let mut found = RECOGNISERS
        .iter()
        .map(|recognise| recognise(question).transpose());
    found.find_map(|family| family).transpose()
}
