//! Protobuf by hand, from Talos's field numbers, so that the stand-in shares no mistake with the product.

use bytes::{BufMut, Bytes};
use prost::encoding::encode_varint;

#[derive(Default)]
pub struct Message(Vec<u8>);

impl Message {
    pub fn number(mut self, field: u64, value: u64) -> Self {
        encode_varint(field << 3, &mut self.0);
        encode_varint(value, &mut self.0);
        self
    }

    pub fn bytes(mut self, field: u64, value: impl AsRef<[u8]>) -> Self {
        self.0.reserve(value.as_ref().len() + 8);
        encode_varint(field << 3 | 2, &mut self.0);
        encode_varint(value.as_ref().len() as u64, &mut self.0);
        self.0.extend_from_slice(value.as_ref());
        self
    }

    /// With gRPC's prefix.
    pub fn framed(&self) -> Bytes {
        let mut frame = Vec::with_capacity(self.0.len() + 5);
        frame.put_u8(0);
        frame.put_u32(self.0.len() as u32);
        frame.extend_from_slice(&self.0);
        frame.into()
    }
}

impl AsRef<[u8]> for Message {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}
