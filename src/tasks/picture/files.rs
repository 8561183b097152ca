//! Which files are photos.

use std::{fs::File, io::Read, path::Path};

use image::ImageFormat;

/// Whether a file in a folder is meant as a photo. It goes by name or by content, so that a broken
/// `cat.jpg` or a `cat.heic` counts and can be reported, and a `labels.txt` or a hidden file does
/// not.
pub fn is_photo(file: &Path) -> bool {
    /// Pictures that the image library does not know by name.
    const EXTENSIONS: [&str; 18] = [
        "arw", "cr2", "cr3", "dng", "heic", "heif", "hif", "j2k", "jp2", "jpe", "jxl", "nef",
        "orf", "pef", "psd", "raf", "rw2", "svg",
    ];
    let name = file.file_name().unwrap_or_default();
    // A link that leads nowhere is a broken photo too.
    let is_other_kind = file.exists() && !file.is_file();
    if name.as_encoded_bytes().starts_with(b".") || is_other_kind {
        return false;
    }
    let extension = file.extension().unwrap_or_default();
    EXTENSIONS
        .iter()
        .any(|known| extension.eq_ignore_ascii_case(known))
        || ImageFormat::from_path(file).is_ok()
        || starts_like_photo(file)
}

fn starts_like_photo(file: &Path) -> bool {
    let mut start = [0; 16];
    if File::open(file)
        .and_then(|mut file| file.read_exact(&mut start))
        .is_err()
    {
        return false;
    }
    let is_heif = start[4..].starts_with(b"ftyphe") || start[4..].starts_with(b"ftypmif1");
    // Text may start with the two letters that mark these.
    let is_text = start.iter().all(|byte| (b'\t'..=b'~').contains(byte));
    match image::guess_format(&start) {
        Ok(ImageFormat::Bmp | ImageFormat::Pnm) => !is_text,
        guessed => guessed.is_ok() || is_heif,
    }
}
