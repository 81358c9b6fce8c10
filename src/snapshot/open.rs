//! Decrypt, decompress and check, in one pass. The content decides which of the first two apply.

use std::io::{self, BufReader, Cursor, Read, Write};
use std::sync::mpsc;

use age::DecryptError;
use age::armor::ArmoredReader;

use super::check::Checker;
use super::{Checked, Damage, Keyring};

pub const AGE_MAGIC: &[u8] = b"age-encryption.org/";
pub const ARMOR_MAGIC: &[u8] = b"-----BEGIN AGE";
const ZSTD_MAGIC: &[u8] = &[0x28, 0xB5, 0x2F, 0xFD];
const BUFFER: usize = 256 << 10;
const BUFFERS: usize = 6;

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("none of the keys opens it")]
    WrongKey,
    #[error(transparent)]
    Damaged(#[from] Damage),
    /// The bytes did not arrive, which says nothing about the snapshot.
    #[error(transparent)]
    Input(io::Error),
    #[error(transparent)]
    Output(io::Error),
}

/// Writes the raw snapshot to `sink`. What was written counts only if this returns `Ok`.
pub fn open(source: impl Read, keys: &Keyring, sink: &mut (dyn Write + Send)) -> Result<Checked, OpenError> {
    let mut source = Watched { source, failure: None };
    let opened = unwrap_layers(&mut source, keys).and_then(|raw| copy_checked(raw, sink));
    source.failure.map_or(opened, |failure| Err(OpenError::Input(failure)))
}

fn unwrap_layers<'a>(source: impl Read + 'a, keys: &Keyring) -> Result<Box<dyn Read + 'a>, OpenError> {
    let (start, mut reader) = peek(source)?;
    if start.starts_with(ARMOR_MAGIC) {
        reader = Box::new(ArmoredReader::new(reader));
    }
    if start.starts_with(ARMOR_MAGIC) || start.starts_with(AGE_MAGIC) {
        let file = age::Decryptor::new_buffered(BufReader::new(reader));
        reader = match file.and_then(|file| keys.decrypt(file)) {
            Ok(plain) => Box::new(plain),
            Err(DecryptError::NoMatchingKeys) => return Err(OpenError::WrongKey),
            Err(_) => return Err(damaged("its age header is not valid")),
        };
    }
    let (start, reader) = peek(reader)?;
    if start.starts_with(ZSTD_MAGIC) {
        return Ok(Box::new(zstd::Decoder::new(reader).map_err(damaged)?));
    }
    Ok(reader)
}

fn peek<'a>(mut reader: impl Read + 'a) -> Result<(Vec<u8>, Box<dyn Read + 'a>), OpenError> {
    let mut start = Vec::new();
    reader.by_ref().take(AGE_MAGIC.len() as u64).read_to_end(&mut start).map_err(damaged)?;
    Ok((start.clone(), Box::new(Cursor::new(start).chain(reader))))
}

/// Hashing and writing get a thread of their own. The same few buffers go back and forth.
fn copy_checked(mut raw: impl Read, sink: &mut (dyn Write + Send)) -> Result<Checked, OpenError> {
    let ((filled, to_check), (emptied, to_fill)) = (mpsc::channel::<(Vec<u8>, usize)>(), mpsc::channel());
    std::thread::scope(|threads| {
        let checker = threads.spawn(move || {
            let mut checker = Checker::default();
            for (buffer, length) in to_check {
                checker.update(&buffer[..length])?;
                sink.write_all(&buffer[..length]).map_err(OpenError::Output)?;
                // Nobody takes it after the last read.
                let _ = emptied.send(buffer);
            }
            Ok(checker)
        });
        // Ends early only where the checker has failed, which tells why.
        for mut buffer in vec![vec![0; BUFFER]; BUFFERS].into_iter().chain(to_fill) {
            let length = raw.read(&mut buffer).map_err(damaged)?;
            if length == 0 || filled.send((buffer, length)).is_err() {
                break;
            }
        }
        drop(filled);
        let checker: Result<Checker, OpenError> =
            checker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        Ok(checker?.finish()?)
    })
}

fn damaged(cause: impl ToString) -> OpenError {
    Damage::Wrapping(cause.to_string()).into()
}

/// Keeps the source's own error, which the layers above would pass off as damage.
struct Watched<R> {
    source: R,
    failure: Option<io::Error>,
}

impl<R: Read> Read for Watched<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            match self.source.read(buffer) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => {
                    self.failure = Some(error);
                    return Err(io::ErrorKind::Other.into());
                }
                read => return read,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::check::tests::sample;
    use super::super::{Recipients, Sealer};
    use super::*;
    use crate::api::Compression;

    fn sealed(compression: Compression) -> (Vec<u8>, Keyring) {
        let mut recipients = Recipients::Classic(Vec::new());
        let keys = recipients.admit_reader();
        let mut sealer = Sealer::new(&recipients, compression, Vec::new()).unwrap();
        sealer.write(&sample()).unwrap();
        (sealer.finish().unwrap(), keys)
    }

    #[test]
    fn a_file_cut_changed_or_extended_anywhere_does_not_open() {
        for compression in [Compression::Zstd, Compression::None] {
            let (whole, keys) = sealed(compression);
            let mut raw = Vec::new();
            open(&whole[..], &keys, &mut raw).unwrap();
            assert_eq!(raw, sample());
            let fails = |bytes: &[u8]| open(bytes, &keys, &mut io::sink()).is_err();
            for at in (0..300).step_by(3).chain((300..whole.len()).step_by(whole.len() / 40)).chain([whole.len() - 1]) {
                let mut changed = whole.clone();
                changed[at] ^= 1;
                assert!(fails(&whole[..at]) && fails(&changed), "at {at}");
            }
            assert!(fails(&[&whole[..], &[0]].concat()));
        }
    }

    #[test]
    fn a_failed_download_is_not_taken_for_damage() {
        struct Broken;
        impl Read for Broken {
            fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
                Err(io::ErrorKind::TimedOut.into())
            }
        }
        let (whole, keys) = sealed(Compression::Zstd);
        for at in [0, 50, whole.len() - 1] {
            assert!(matches!(open(whole[..at].chain(Broken), &keys, &mut io::sink()), Err(OpenError::Input(_))));
        }
    }
}
