//! Reads a thread's chain of frames just after a sample, from 3.11 on. One evaluator call runs many
//! of them, so only the innermost leaves a trace in the sample.

use super::MAX_FRAMES;
use super::code::Codes;
use super::evidence::LateFrame;
use super::heap::Heap;
use super::layout::Field;
use super::merge::Group;
use crate::output::Tables;

/// From 3.14, these bits of the pointer to the code say how it is counted.
const TAG_BITS: u64 = 3;

/// The address of the innermost frame, and of the `_PyCFrame` in the versions that have one.
pub fn innermost(heap: &mut Heap, state: u64) -> Option<(u64, u64)> {
    let pointer = heap.word(state, Field::ThreadFrame)?;
    let has_cframes = heap.layout.minor < 13;
    Some((if has_cframes { heap.word(pointer, Field::CFrameFrame)? } else { pointer }, pointer))
}

/// Reads a thread's frames, grouped by evaluator call. `None` if a frame is invalid or the chain is
/// too long.
pub fn groups(
    (heap, codes): (&mut Heap, &mut Codes),
    state: u64,
    tables: &mut Tables,
) -> Option<Vec<Group>> {
    let (mut frame, mut cframe) = innermost(heap, state)?;
    let (mut groups, mut frames) = (Vec::new(), Vec::new());
    for _ in 0..MAX_FRAMES {
        if frame == 0 {
            return frames.is_empty().then_some(groups);
        }
        // 3.11 flags the frame that C has called. Later versions add one on the C stack.
        let mut anchor = None;
        if heap.layout.minor == 11 {
            frames.extend(read(heap, codes, frame, tables)?);
            if heap.byte(frame, Field::FrameIsEntry)? != 0 {
                let outer = heap.word(cframe, Field::CFramePrevious)?;
                anchor = Some(std::mem::replace(&mut cframe, outer));
            }
        } else if u64::from(heap.byte(frame, Field::FrameOwner)?) < heap.layout[Field::OwnerOfEntry]
        {
            frames.extend(read(heap, codes, frame, tables)?);
        } else {
            anchor = Some(frame);
        }
        groups.extend(anchor.map(|anchor| Group { anchor, frames: std::mem::take(&mut frames) }));
        frame = heap.word(frame, Field::FramePrevious)?;
    }
    None
}

fn read(
    heap: &mut Heap,
    codes: &mut Codes,
    address: u64,
    tables: &mut Tables,
) -> Option<Option<LateFrame>> {
    let object = heap.word(address, Field::FrameCode)? & !TAG_BITS;
    let pointer = heap.word(address, Field::FrameInstruction)?;
    let has_copies = heap.layout[Field::FrameCopy] != 0;
    let copy = if has_copies { heap.int(address, Field::FrameCopy)? } else { 0 };
    let code = codes.read(heap, object, copy)?;
    Some(codes.frame(code, code.at(pointer)?, tables).map(|id| LateFrame { id, address, code }))
}
