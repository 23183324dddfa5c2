//! Reads `vmStructs`, the tables in which HotSpot describes its own types for debuggers.

use rustc_hash::FxHashMap;

use crate::runtimes::memory::Memory;
use crate::runtimes::program::Program;

const MAX_ENTRIES: u64 = 4096;
const MAX_NAME_BYTES: usize = 128;

/// A number or a pointer in one of HotSpot's objects.
#[derive(Clone, Copy)]
pub struct Field {
    pub offset: u64,
    bytes: u64,
}

/// The fields by names such as `Method::_constMethod`, and the sizes of the types.
pub struct Structs {
    /// The offset, or for a static field the address, and the name of the type.
    fields: FxHashMap<String, (u64, String)>,
    sizes: FxHashMap<String, u64>,
}

impl Field {
    pub fn read(self, memory: &mut Memory, object: u64) -> Option<u64> {
        memory.number(object, self.offset, self.bytes)
    }
}

impl Structs {
    pub fn read(memory: &mut Memory, program: &Program) -> Option<Self> {
        let (mut fields, mut sizes) = (FxHashMap::default(), FxHashMap::default());
        let columns = ["TypeName", "FieldName", "TypeString", "Offset", "Address"];
        for [owner, name, kind, offset, address] in rows(memory, program, "Struct", columns)? {
            let [owner, name, kind] = [owner, name, kind].map(|it| text(memory, it));
            fields.insert(format!("{owner}::{name}"), (offset.max(address), kind));
        }
        for [name, size] in rows(memory, program, "Type", ["TypeName", "Size"])? {
            sizes.insert(text(memory, name), size);
        }
        Some(Self { fields, sizes })
    }

    /// The first of these fields that exists. A type without an entry is a pointer.
    pub fn field(&self, names: &[&str]) -> Option<Field> {
        let (offset, kind) = names.iter().find_map(|&name| self.fields.get(name))?;
        Some(Field { offset: *offset, bytes: self.size(kind).unwrap_or(8) })
    }

    /// The address of a static field, or the offset of another.
    pub fn address(&self, name: &str) -> Option<u64> {
        Some(self.fields.get(name)?.0)
    }

    pub fn size(&self, kind: &str) -> Option<u64> {
        self.sizes.get(kind).copied()
    }
}

/// The columns of a table, which ends at a row without a name. Variables give its shape.
fn rows<const N: usize>(
    memory: &mut Memory,
    program: &Program,
    table: &str,
    columns: [&str; N],
) -> Option<Vec<[u64; N]>> {
    let mut variable = |end| memory.word(program.address(&format!("gHotSpotVM{table}{end}"))?, 0);
    let (start, stride) = (variable("s".to_owned())?, variable("EntryArrayStride".into())?);
    let offsets = columns.map(|column| variable(format!("Entry{column}Offset")));
    let row = |index: u64| {
        let row = start.checked_add(index.checked_mul(stride)?)?;
        let row = offsets.map(|offset| offset.and_then(|it| memory.word(row, it)).unwrap_or(0));
        (*row.first()? != 0).then_some(row)
    };
    Some((0..MAX_ENTRIES).map_while(row).collect())
}

fn text(memory: &mut Memory, address: u64) -> String {
    memory.c_string(address, MAX_NAME_BYTES).unwrap_or_default()
}
