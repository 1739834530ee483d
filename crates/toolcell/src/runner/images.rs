//! The images that one script shows.
//!
//! An image that a model API refuses stays in the conversation, and fails every later request too.
//! The guest's `images.py` makes images fit the APIs' limits, but it needs Pillow and is not
//! trusted, so the host checks each image here.

use imagesize::ImageType;
use toolcell_protocol::{IMAGE_COUNT_LIMIT, IMAGE_SIDE_LIMIT, IMAGE_SIZE_LIMIT};

use crate::cause::ChannelError;
use crate::tools::Media;

/// The limit on the total size of one script's images. Model APIs limit a whole request as well as
/// each image, some to as little as 20 MB.
const MOST_BYTES: usize = 3 * IMAGE_SIZE_LIMIT;

/// Why a model API would refuse an image.
#[derive(Debug, thiserror::Error)]
enum Unfit {
    #[error("it is not a PNG, JPEG, GIF or WebP")]
    Format,
    #[error("it is cut short, as a file is until it is closed")]
    Truncated,
    #[error("it is {0} by {1} pixels, and model APIs take {IMAGE_SIDE_LIMIT} a side")]
    Dimensions(usize, usize),
    #[error("it is over {IMAGE_SIZE_LIMIT} bytes")]
    Size,
}

#[derive(Default)]
pub struct Images {
    pub shown: Vec<Media>,
    /// A note for each image that was left out.
    pub refusals: Vec<String>,
}

impl Images {
    pub fn add(&mut self, data: &[u8]) -> Result<(), ChannelError> {
        if self.shown.len() + self.refusals.len() == IMAGE_COUNT_LIMIT {
            return Err(ChannelError::TooManyImages);
        }
        let bytes: usize = self.shown.iter().map(|image| image.data.len()).sum();
        match mime_type(data) {
            Ok(_) if bytes + data.len() > MOST_BYTES => self.refusals.push(format!(
                "An image was not shown: one script's images may have {MOST_BYTES} bytes together."
            )),
            Ok(name) => self.shown.push(Media { mime_type: name.into(), data: data.to_vec() }),
            Err(fault) => self.refusals.push(format!(
                "An image was not shown: {fault}. With Pillow installed, images are made to fit."
            )),
        }
        Ok(())
    }
}

/// Returns the image's MIME type, or why a model API would refuse the image. Only the header is
/// parsed and no pixels are decoded, so a hostile image is cheap to check.
fn mime_type(data: &[u8]) -> Result<&'static str, Unfit> {
    let last = |marker: &[u8]| data.windows(marker.len()).rposition(|bytes| bytes == marker);
    let (name, has_end) = match imagesize::image_type(data) {
        Ok(ImageType::Png) => ("image/png", last(b"IEND").is_some()),
        // An embedded thumbnail has an end marker too, so the marker must follow the last scan.
        Ok(ImageType::Jpeg) => ("image/jpeg", last(b"\xff\xd9") > last(b"\xff\xda")),
        Ok(ImageType::Gif) => ("image/gif", last(b"\0;").is_some()),
        Ok(ImageType::Webp) => {
            let length = data[4..].first_chunk().map(|length| u32::from_le_bytes(*length));
            ("image/webp", length.is_some_and(|length| length as usize + 8 <= data.len()))
        }
        _ => return Err(Unfit::Format),
    };
    let size = imagesize::blob_size(data).ok().filter(|_| has_end);
    match size.ok_or(Unfit::Truncated)? {
        size if size.width.max(size.height) > IMAGE_SIDE_LIMIT => {
            Err(Unfit::Dimensions(size.width, size.height))
        }
        _ if data.len() > IMAGE_SIZE_LIMIT => Err(Unfit::Size),
        _ => Ok(name),
    }
}
