//! Which photos are read, and where their drawings go.

use std::{
    collections::HashSet,
    fs,
    path::{self, Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use runecoral::tasks::image::{ImageFormat, ImageReader};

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

/// By name or by content, so that a broken `cat.jpg` is reported and a `labels.txt` is passed over.
fn is_photo(file: &Path) -> bool {
    let hidden = file
        .file_name()
        .is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    let by_content = || {
        ImageReader::open(file)
            .and_then(ImageReader::with_guessed_format)
            .ok()?
            .format()
    };
    !hidden
        && file.is_file()
        && [ImageFormat::from_path(file).ok(), by_content()]
            .iter()
            .flatten()
            .any(ImageFormat::reading_enabled)
}

fn is_folder(output: &Path) -> bool {
    output.is_dir()
        || output.extension().is_none()
        || output.to_string_lossy().ends_with(path::is_separator)
}

/// Checks the argument of `--output`.
pub fn destination(output: PathBuf) -> Result<PathBuf, &'static str> {
    let writable = is_folder(&output)
        || ImageFormat::from_path(&output).is_ok_and(|format| format.writing_enabled());
    writable
        .then_some(output)
        .ok_or("it should end in .png, .jpg, .bmp or .webp, or name a folder")
}

/// A file for each photo's drawing. No two are the same, and none is one of the photos.
pub fn drawings(output: &Path, photos: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let is_folder = is_folder(output);
    let folder = if is_folder {
        output
    } else {
        output.parent().unwrap_or(output)
    };
    fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;

    let originals: HashSet<PathBuf> = photos
        .iter()
        .filter_map(|photo| photo.canonicalize().ok())
        .collect();
    let is_original = |path: &Path| {
        path.canonicalize()
            .is_ok_and(|path| originals.contains(&path))
    };
    if !is_folder && photos.len() == 1 {
        ensure!(
            !is_original(output),
            "--output {} would overwrite the photo",
            output.display()
        );
        return Ok(vec![output.to_owned()]);
    }
    let stem = |path: &Path| path.file_stem().unwrap_or_default().display().to_string();
    let (prefix, extension) = match output.extension() {
        Some(extension) if !is_folder => (stem(output) + "-", extension.display().to_string()),
        _ => (String::new(), "png".to_owned()),
    };
    let mut taken = HashSet::new();
    let free_name = |photo: &PathBuf| {
        let endings =
            std::iter::once(String::new()).chain((2..).map(|number: u64| format!("-{number}")));
        let mut names = endings
            .map(|ending| folder.join(format!("{prefix}{}{ending}.{extension}", stem(photo))));
        names.find(|name| !is_original(name) && taken.insert(name.clone()))
    };
    Ok(photos.iter().filter_map(free_name).collect())
}
