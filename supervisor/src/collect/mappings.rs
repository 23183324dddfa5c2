//! A BPF iterator over the executable mappings of one process.
//!
//! A user with the grant `cgroup_scope` gets the stacks and the new mappings of other users'
//! processes, but may not read in `/proc` what these had mapped before. The program writes to no
//! map and no process. The front end runs it by reading, so the supervisor never waits for a
//! target's `mmap_lock`.

use std::io;
use std::os::fd::OwnedFd;

use safeprof_bpf::assembler::Condition::*;
use safeprof_bpf::assembler::Register::{self, *};
use safeprof_bpf::assembler::{Assembler, Helper};
use safeprof_bpf::{Btf, Field};
use safeprof_policy::{Grant, TargetKind};
use safeprof_protocol::TaskId;
use safeprof_protocol::mappings::{HEAD_WORDS, PATH_BYTES, RECORD_WORDS, Word};

use crate::kernel;
use crate::privilege::{self, Privilege};
use crate::sys::bpf::{Hook, Program};

const CONTEXT: Register = R6;
const AREA: Register = R7;
const FILE: Register = R8;
const VM_EXEC: i32 = 4;

/// The loaded program, if this collection may have it.
pub struct Mappings(Option<Program>);

impl Mappings {
    pub fn load(privilege: &Privilege, grant: &Grant) -> Self {
        // These targets take `cgroup_scope`, which covers every process on the host.
        let is_granted = matches!(grant.target, TargetKind::Cgroup | TargetKind::System);
        let load = || {
            let btf = kernel::btf().filter(has_sound_iterator)?;
            let (hook, code) = (btf.function("bpf_iter_task_vma")?, assemble(&btf)?.finish().ok()?);
            let load = || Program::load(Hook::Iterator(hook), "safeprof_maps", &code);
            privilege.with(privilege::TO_USE_BPF, load).ok()
        };
        Self((is_granted && privilege.may_use_bpf()).then(load).flatten())
    }

    /// Returns a descriptor that yields the records once.
    pub fn of(&self, privilege: &Privilege, task: TaskId) -> io::Result<OwnedFd> {
        let program = self.0.as_ref().ok_or(io::ErrorKind::Unsupported)?;
        privilege.with(privilege::TO_USE_BPF, || program.iterate(Some(task)))
    }
}

/// Whether the iterator can keep to one task, as from Linux 6.1, and holds that task's `mm`. Before
/// commit 7ff94f276f8e it could use the `mm` of one that had exited. Types show backports, which a
/// version does not.
fn has_sound_iterator(btf: &Btf) -> bool {
    btf.member_u32("bpf_iter_seq_task_common", "pid").is_some()
        && btf.member_u64("bpf_iter_seq_task_vma_info", "mm").is_some()
}

/// The kernel runs the program for each mapping. It builds one record on its stack.
fn assemble(btf: &Btf) -> Option<Assembler> {
    let (meta, area, seq_file) = (Field::word(0), Field::word(2), Field::word(0));
    let in_area = |member| btf.member_u64("vm_area_struct", member);
    let slot = |word: usize| Field::word(word as i16 - RECORD_WORDS as i16);
    let copy = |code: &mut Assembler, word: Word, from: Register, field: Field| {
        code.load(R1, from, field);
        code.store(Frame, slot(word as usize), R1);
    };
    let mut code = Assembler::default();
    let [is_code, write, done] = code.labels();

    code.set(CONTEXT, R1);
    code.load(AREA, CONTEXT, area);
    code.jump_if(AREA, Equal, 0, done);
    code.load(R1, AREA, in_area("vm_flags")?);
    code.jump_if(R1, SharesBitsWith, VM_EXEC, is_code);
    code.jump(done);

    code.place(is_code);
    (0..RECORD_WORDS).for_each(|word| code.store(Frame, slot(word), 0));
    copy(&mut code, Word::Start, AREA, in_area("vm_start")?);
    copy(&mut code, Word::End, AREA, in_area("vm_end")?);
    copy(&mut code, Word::Flags, AREA, in_area("vm_flags")?);
    code.load(FILE, AREA, in_area("vm_file")?);
    code.jump_if(FILE, Equal, 0, write);

    copy(&mut code, Word::Page, AREA, in_area("vm_pgoff")?);
    code.load(R2, FILE, btf.member_u64("file", "f_inode")?);
    copy(&mut code, Word::Inode, R2, btf.member_u64("inode", "i_ino")?);
    code.load(R2, R2, btf.member_u64("inode", "i_sb")?);
    copy(&mut code, Word::Device, R2, btf.member_u32("super_block", "s_dev")?);
    code.set_to_address(R1, FILE, btf.member_u64("file", "f_path")?);
    code.set_to_address(R2, Frame, slot(HEAD_WORDS));
    code.set(R3, PATH_BYTES as i32);
    code.call(Helper::DPath);
    code.store(Frame, slot(Word::PathLength as usize), R0);

    code.place(write);
    code.load(R1, CONTEXT, meta);
    code.load(R1, R1, seq_file);
    code.set_to_address(R2, Frame, slot(0));
    code.set(R3, (RECORD_WORDS * size_of::<u64>()) as i32);
    code.call(Helper::SeqWrite);
    code.place(done);
    code.exit_with(0);
    Some(code)
}
