//! Field slots and enum values of TensorFlow Lite's metadata schema, which describes a model's
//! inputs and outputs.
#![allow(missing_docs, reason = "the names are the schema's")]

/// The name of the model's buffer that holds it.
pub const BUFFER: &str = "TFLITE_METADATA";
pub const IDENTIFIER: &str = "M001";

pub const MODEL_DESCRIPTION: u16 = 1;
pub const MODEL_SUBGRAPHS: u16 = 3;
pub const MODEL_AUTHOR: u16 = 4;
pub const MODEL_LICENSE: u16 = 5;
pub const MODEL_MIN_PARSER_VERSION: u16 = 7;
pub const SUBGRAPH_INPUTS: u16 = 2;
pub const SUBGRAPH_OUTPUTS: u16 = 3;
pub const TENSOR_NAME: u16 = 0;
pub const TENSOR_DESCRIPTION: u16 = 1;
pub const TENSOR_CONTENT: u16 = 3;
pub const TENSOR_PROCESS_UNITS: u16 = 4;
pub const TENSOR_FILES: u16 = 6;
pub const UNION_KIND: u16 = 0;
pub const UNION_VALUE: u16 = 1;
pub const IMAGE_COLOUR_SPACE: u16 = 0;
pub const IMAGE_DEFAULT_SIZE: u16 = 1;
pub const SIZE_WIDTH: u16 = 0;
pub const SIZE_HEIGHT: u16 = 1;
pub const NORMALIZATION_MEAN: u16 = 0;
pub const NORMALIZATION_STD: u16 = 1;
pub const CALIBRATION_TRANSFORMATION: u16 = 0;
pub const CALIBRATION_DEFAULT_SCORE: u16 = 1;
pub const THRESHOLDING_SCORE: u16 = 0;
pub const FILE_NAME: u16 = 0;
pub const FILE_KIND: u16 = 2;
pub const FEATURE_CONTENT: u8 = 1;
pub const IMAGE_CONTENT: u8 = 2;
pub const AUDIO_CONTENT: u8 = 4;
pub const NORMALIZATION_UNIT: u8 = 1;
pub const CALIBRATION_UNIT: u8 = 2;
pub const THRESHOLDING_UNIT: u8 = 3;
pub const AXIS_LABEL_FILE: u8 = 2;
pub const LABEL_FILES: [u8; 2] = [AXIS_LABEL_FILE, 3];
pub const CALIBRATION_FILE: u8 = 4;
