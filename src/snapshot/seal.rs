//! Check, compress and encrypt, in one pass.

use std::io::{self, Write};

use age::stream::StreamWriter;
use zstd::zstd_safe::CParameter;

use super::check::Checker;
use super::{Checked, Damage, Recipients};
use crate::api::Compression;

/// Level 2's search with level 3's window and table: a quarter less time than level 3, for a few percent in size.
fn compressor<W: Write>(output: W) -> io::Result<zstd::Encoder<'static, W>> {
    let mut encoder = zstd::Encoder::new(output, 2)?;
    encoder.set_parameter(CParameter::WindowLog(21))?;
    encoder.set_parameter(CParameter::HashLog(17))?;
    Ok(encoder)
}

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
            Compression::Zstd => Output::Compressed(compressor(encrypted)?),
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
