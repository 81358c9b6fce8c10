//! Check, compress and encrypt, in one pass.

use std::io::{self, Write};

use age::stream::StreamWriter;

use super::check::Checker;
use super::{Checked, Damage, Recipients};
use crate::api::Compression;

const ZSTD_LEVEL: i32 = 3;

#[derive(Debug, thiserror::Error)]
pub enum SealError {
    #[error(transparent)]
    Damaged(#[from] Damage),
    #[error(transparent)]
    Output(#[from] io::Error),
}

pub struct Sealer<W: Write> {
    checker: Checker,
    output: Output<W>,
}

enum Output<W: Write> {
    Compressed(zstd::Encoder<'static, StreamWriter<W>>),
    Plain(StreamWriter<W>),
}

impl<W: Write> Sealer<W> {
    pub fn new(recipients: &Recipients, compression: Compression, sink: W) -> Result<Self, SealError> {
        let encrypted = recipients.encryptor().map_err(io::Error::other)?.wrap_output(sink)?;
        let output = match compression {
            Compression::Zstd => Output::Compressed(zstd::Encoder::new(encrypted, ZSTD_LEVEL)?),
            Compression::None => Output::Plain(encrypted),
        };
        Ok(Self { checker: Checker::default(), output })
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<(), SealError> {
        self.checker.update(bytes)?;
        match &mut self.output {
            Output::Compressed(output) => Ok(output.write_all(bytes)?),
            Output::Plain(output) => Ok(output.write_all(bytes)?),
        }
    }

    /// Writes age's final chunk only for a whole snapshot, so a broken one never decrypts to its end.
    pub fn finish(self) -> Result<(Checked, W), SealError> {
        let checked = self.checker.finish()?;
        let encrypted = match self.output {
            Output::Compressed(output) => output.finish()?,
            Output::Plain(output) => output,
        };
        Ok((checked, encrypted.finish()?))
    }
}
