//! Decodes HotSpot's compressed streams, in which a number takes one to five bytes.

use super::vm::Vm;

/// From this version on, a number has no zero byte.
const WITHOUT_ZEROS: u8 = 20;
const FIRST_CONTINUING_BYTE: u8 = 192;

/// A position in a stream in the JVM's memory.
pub struct Stream<'a> {
    pub vm: &'a mut Vm,
    pub at: u64,
}

impl Stream<'_> {
    pub fn byte(&mut self) -> Option<u8> {
        let [byte] = self.vm.memory.array(self.at, 0)?;
        self.at = self.at.wrapping_add(1);
        Some(byte)
    }

    pub fn number(&mut self) -> Option<u32> {
        let (excluded, mut sum) = (u8::from(self.vm.layout.version >= WITHOUT_ZEROS), 0_u32);
        for shift in [0, 6, 12, 18, 24] {
            let byte = self.byte()?;
            sum = sum.wrapping_add(u32::from(byte.checked_sub(excluded)?) << shift);
            if byte < FIRST_CONTINUING_BYTE {
                break;
            }
        }
        Some(sum)
    }

    pub fn signed(&mut self) -> Option<i32> {
        self.number().map(|it| (it >> 1).cast_signed() ^ -(it & 1).cast_signed())
    }
}
