//! A picture as ImageNet's classifiers take it.

use std::path::Path;

use image::imageops::FilterType;
use image::{DynamicImage, ImageDecoder, ImageReader, ImageResult};

pub const SIDE: u32 = 224;

/// The shorter side, before the middle is cut out.
const RESIZED_SIDE: u32 = 256;
/// A longer picture loses its ends first, so that resizing it takes little memory.
const MAX_ASPECT: u32 = 8;
const MEAN: [f32; 3] = [0.485, 0.456, 0.406];
const DEVIATION: [f32; 3] = [0.229, 0.224, 0.225];

/// The middle of a PNG or JPEG, upright and normalised, as `[SIDE, SIDE, 3]`.
pub fn read(path: &Path) -> ImageResult<Vec<f32>> {
    let mut decoder = ImageReader::open(path)?.with_guessed_format()?.into_decoder()?;
    image::Limits::default().reserve(decoder.total_bytes())?;
    let orientation = decoder.orientation()?;
    let mut picture = DynamicImage::from_decoder(decoder)?;
    picture.apply_orientation(orientation);

    let shorter = picture.width().min(picture.height());
    let picture = middle(&picture.into_rgb8().into(), MAX_ASPECT * shorter);
    let [width, height] = [picture.width(), picture.height()].map(|side| side * RESIZED_SIDE / shorter);
    let square = middle(&picture.resize_exact(width, height, FilterType::CatmullRom), SIDE);
    let normalise = |(at, &level): (usize, &u8)| (f32::from(level) / 255.0 - MEAN[at % 3]) / DEVIATION[at % 3];
    Ok(square.as_bytes().iter().enumerate().map(normalise).collect())
}

fn middle(picture: &DynamicImage, side: u32) -> DynamicImage {
    let (width, height) = (picture.width().min(side), picture.height().min(side));
    picture.crop_imm((picture.width() - width) / 2, (picture.height() - height) / 2, width, height)
}
