//! The standard metadata of an image classifier.

use super::{Byte, Child, Value, Word, Writer};
use crate::schema::description::*;

/// The schema's `ColorSpaceType`.
#[derive(Debug, Clone, Copy)]
pub enum ColourSpace {
    /// One that the schema has no name for, such as BGR.
    Unknown = 0,
    /// Red, green, blue.
    Rgb = 1,
    /// One channel.
    Grey = 2,
}

/// What `TFLITE_METADATA` says of a model from one picture to a probability for each class.
#[derive(Debug)]
pub struct ClassifierDescription<'a> {
    /// What the model is, for people.
    pub summary: &'a str,
    /// Who made it, or nothing.
    pub author: &'a str,
    /// Its licence, or nothing.
    pub license: &'a str,
    /// How pictures are prepared, for people.
    pub preparation: &'a str,
    /// The picture's colours.
    pub colours: ColourSpace,
    /// Its width and height.
    pub size: [usize; 2],
    /// Subtracted from pixel values: one number, or one for each channel.
    pub mean: &'a [f32],
    /// What the differences are divided by.
    pub std: &'a [f32],
    /// The embedded file with a name on each line, if there is one.
    pub label_file: Option<&'a str>,
}

impl ClassifierDescription<'_> {
    /// The contents of the buffer.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut writer = Writer::default();
        let graph = [
            (SUBGRAPH_INPUTS, self.inputs(&mut writer)),
            (SUBGRAPH_OUTPUTS, self.outputs(&mut writer)),
        ];
        let fields = [
            (MODEL_DESCRIPTION, writer.text(self.summary.as_bytes())),
            (MODEL_SUBGRAPHS, writer.list_of_one(&graph)),
            (MODEL_AUTHOR, writer.text(self.author.as_bytes())),
            (MODEL_LICENSE, writer.text(self.license.as_bytes())),
            (MODEL_MIN_PARSER_VERSION, writer.text(b"1.0.0")),
        ];
        let root = writer.table(&fields);
        writer.tables.finish(root, Some(IDENTIFIER));
        writer.tables.finished_data().to_vec()
    }

    fn inputs(&self, writer: &mut Writer) -> Value {
        let size = writer.table(&[
            (SIZE_WIDTH, Word(self.size[0] as u32)),
            (SIZE_HEIGHT, Word(self.size[1] as u32)),
        ]);
        let image = [
            (IMAGE_COLOUR_SPACE, Byte(self.colours as u8)),
            (IMAGE_DEFAULT_SIZE, Child(size)),
        ];
        let content = writer.union(IMAGE_CONTENT, &image);
        let normalization = [
            (NORMALIZATION_MEAN, writer.vector(self.mean)),
            (NORMALIZATION_STD, writer.vector(self.std)),
        ];
        let unit = writer.union(NORMALIZATION_UNIT, &normalization);
        let fields = [
            (TENSOR_NAME, writer.text(b"image")),
            (TENSOR_DESCRIPTION, writer.text(self.preparation.as_bytes())),
            (TENSOR_CONTENT, Child(writer.table(&content))),
            (TENSOR_PROCESS_UNITS, writer.list_of_one(&unit)),
        ];
        writer.list_of_one(&fields)
    }

    fn outputs(&self, writer: &mut Writer) -> Value {
        let content = writer.union(FEATURE_CONTENT, &[]);
        let mut fields = vec![
            (TENSOR_NAME, writer.text(b"probability")),
            (TENSOR_CONTENT, Child(writer.table(&content))),
        ];
        if let Some(name) = self.label_file {
            let file = [
                (FILE_NAME, writer.text(name.as_bytes())),
                (FILE_KIND, Byte(AXIS_LABEL_FILE)),
            ];
            fields.push((TENSOR_FILES, writer.list_of_one(&file)));
        }
        writer.list_of_one(&fields)
    }
}

impl Writer<'_> {
    fn list_of_one(&mut self, fields: &[(u16, Value)]) -> Value {
        let table = self.table(fields);
        self.vector(&[table])
    }

    /// The fields of a table that starts with a union.
    fn union(&mut self, kind: u8, fields: &[(u16, Value)]) -> [(u16, Value); 2] {
        [
            (UNION_KIND, Byte(kind)),
            (UNION_VALUE, Child(self.table(fields))),
        ]
    }
}
