//! Puts checksums right, so that a fuzzer's changes reach the decoders behind them.

use crc::{CRC_16_UMTS, CRC_32_CKSUM, Crc};

const FLAC: Crc<u16> = Crc::<u16>::new(&CRC_16_UMTS);
/// Ogg's is this one, inverted.
const OGG: Crc<u32> = Crc::<u32>::new(&CRC_32_CKSUM);
const OGG_HEADER_BYTES: usize = 27;
/// The marker and STREAMINFO.
pub const FLAC_HEADER_BYTES: usize = 42;
const TAR_BLOCK_BYTES: usize = 512;

/// Whether `bytes` begin with a header of a tar archive.
pub fn is_tar(bytes: &[u8]) -> bool {
    bytes.get(257..262) == Some(b"ustar")
}

/// `bytes` with the right checksum in each whole Ogg page that they begin with, in each header of a tar archive, or at the
/// end of a FLAC file of one frame.
pub fn repaired(bytes: &[u8]) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    if bytes.starts_with(b"fLaC")
        && let Some((frame, checksum)) = bytes.get_mut(FLAC_HEADER_BYTES..).and_then(<[u8]>::split_last_chunk_mut)
    {
        *checksum = FLAC.checksum(frame).to_be_bytes();
    }
    for header in bytes.as_chunks_mut::<TAR_BLOCK_BYTES>().0.iter_mut().filter(|block| is_tar(*block)) {
        header[148..156].fill(b' ');
        let sum: u32 = header.iter().copied().map(u32::from).sum();
        header[148..156].copy_from_slice(format!("{sum:07o}\0").as_bytes());
    }
    let mut rest = &mut bytes[..];
    while let Some(page) = ogg_page_size(rest).and_then(|size| rest.split_off_mut(..size)) {
        page[22..26].fill(0);
        let checksum = !OGG.checksum(page);
        page[22..26].copy_from_slice(&checksum.to_le_bytes());
    }
    bytes
}

fn ogg_page_size(bytes: &[u8]) -> Option<usize> {
    let (header, rest) = bytes.split_first_chunk::<OGG_HEADER_BYTES>().filter(|_| bytes.starts_with(b"OggS"))?;
    let lengths = rest.get(..usize::from(header[OGG_HEADER_BYTES - 1]))?;
    Some(OGG_HEADER_BYTES + lengths.len() + lengths.iter().copied().map(usize::from).sum::<usize>())
}

#[cfg(test)]
mod tests {
    use super::repaired;
    use crate::clip::{fixture, one_flac_frame};

    #[test]
    fn repairs_give_the_checksums_that_ffmpeg_wrote() {
        let (ogg, flac) = (fixture("mono.ogg"), one_flac_frame());
        let last_page = ogg.windows(4).rposition(|start| start == b"OggS").unwrap();
        for (at, whole) in [(last_page + 22, ogg), (flac.len() - 1, flac)] {
            let mut damaged = whole.clone();
            damaged[at] ^= 1;
            assert_eq!(repaired(&damaged), whole);
        }
    }
}
