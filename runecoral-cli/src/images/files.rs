//! Which photos are read, and where their drawings go.

use std::{
    ffi::OsString,
    fs,
    io::Cursor,
    path::{self, Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use runecoral::tasks::{
    image::{DynamicImage, ImageFormat},
    is_photo,
};

use crate::output::{self, Destination, Outputs};

/// A file itself, or the images directly in a folder, in name order.
pub fn expand(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let entries =
        fs::read_dir(path).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut photos: Vec<PathBuf> = entries.with_context(|| path.display().to_string())?;
    photos.retain(|file| is_photo(file));
    photos.sort();
    ensure!(
        !photos.is_empty(),
        "{}: there are no images in this folder",
        path.display()
    );
    Ok(photos)
}

fn is_folder(output: &Path) -> bool {
    let has_folder_name =
        output.extension().is_none() || output.to_string_lossy().ends_with(path::is_separator);
    output.is_dir() || (has_folder_name && !output::is_stream(output))
}

/// The format that the name asks for. A stream without one gets PNG.
fn format_of(output: &Path) -> Option<ImageFormat> {
    ImageFormat::from_path(output)
        .ok()
        .filter(ImageFormat::writing_enabled)
        .or(output::is_stream(output).then_some(ImageFormat::Png))
}

/// Checks the argument of `--output`.
pub fn destination(output: PathBuf) -> Result<PathBuf, &'static str> {
    let writable = is_folder(&output) || format_of(&output).is_some();
    writable
        .then_some(output)
        .ok_or("it should end in .png, .jpg, .bmp or .webp, or name a folder")
}

/// Checks the argument of `--mask`. Other formats would change the classes, or cannot hold them.
pub fn mask_destination(output: PathBuf) -> Result<PathBuf, &'static str> {
    let is_png = is_folder(&output) || format_of(&output) == Some(ImageFormat::Png);
    is_png
        .then_some(output)
        .ok_or("it should end in .png, or name a folder")
}

/// Where drawings or masks go.
pub enum Drawings {
    /// The file or stream that the user named.
    Named(Destination),
    /// A new file for each photo, whose name goes between `prefix` and `extension`.
    PerPhoto {
        folder: PathBuf,
        prefix: OsString,
        extension: OsString,
    },
}

impl Drawings {
    pub fn new(output: &Path, photo_count: usize, outputs: &mut Outputs) -> Result<Drawings> {
        if is_folder(output) {
            output::create_folder(output)?;
            return Ok(Drawings::PerPhoto {
                folder: output.to_owned(),
                prefix: OsString::new(),
                extension: "png".into(),
            });
        }
        let folder = output.parent().unwrap_or(output);
        output::create_folder(folder)?;
        if photo_count == 1 || output::is_stream(output) {
            return outputs.claim(output).map(Drawings::Named);
        }
        let mut prefix = output.file_stem().unwrap_or_default().to_owned();
        prefix.push("-");
        Ok(Drawings::PerPhoto {
            folder: folder.to_owned(),
            prefix,
            extension: output.extension().unwrap_or_default().to_owned(),
        })
    }

    /// New files in the working folder.
    pub fn here(prefix: &str) -> Drawings {
        Drawings::PerPhoto {
            folder: PathBuf::new(),
            prefix: prefix.into(),
            extension: "png".into(),
        }
    }

    pub fn named(&self) -> Option<&Destination> {
        match self {
            Drawings::Named(destination) => Some(destination),
            Drawings::PerPhoto { .. } => None,
        }
    }

    /// Writes the drawing of `photo`, and returns its name.
    pub fn save(&self, photo: &Path, drawing: &DynamicImage) -> Result<PathBuf> {
        match self {
            Drawings::Named(destination) => {
                destination.write(encode(drawing, destination.name())?)?;
                Ok(destination.name().to_owned())
            }
            Drawings::PerPhoto {
                folder,
                prefix,
                extension,
            } => {
                let mut stem = prefix.clone();
                stem.push(photo.file_stem().unwrap_or_default());
                let wanted = folder.join(stem).with_added_extension(extension);
                output::create_new(&wanted, &encode(drawing, &wanted)?)
            }
        }
    }
}

fn encode(drawing: &DynamicImage, name: &Path) -> Result<Vec<u8>> {
    let mut bytes = Cursor::new(Vec::new());
    drawing
        .write_to(&mut bytes, format_of(name).unwrap_or(ImageFormat::Png))
        .with_context(|| format!("cannot write {}", name.display()))?;
    Ok(bytes.into_inner())
}
