//! A BPF iterator over the mappings of files and code in one process.
//!
//! A user with the grant `cgroup_scope` gets the stacks and the new mappings of other users'
//! processes, but may not read in `/proc` what these had mapped before. The program writes to no
//! map and no process. The front end runs it by reading, so the supervisor never waits for a
//! target's `mmap_lock`.

use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

use nix::errno::Errno;
use safeprof_bpf::assembler::Condition::*;
use safeprof_bpf::assembler::Register::{self, *};
use safeprof_bpf::assembler::{Assembler, Helper};
use safeprof_bpf::{Btf, Field};
use safeprof_policy::TargetKind;
use safeprof_policy::admin::{Key, Rights};
use safeprof_protocol::TaskId;
use safeprof_protocol::mappings::{HEAD_WORDS, PATH_BYTES, RECORD_WORDS, VM_EXEC, Word};

use crate::privilege::{self, Privilege};
use crate::sys::bpf::{Hook, Map, MapKind, Program};
use crate::{clock, kernel};

const CONTEXT: Register = R6;
const AREA: Register = R7;
const FILE: Register = R8;
/// All descriptors go dead this long after the last was given out, so none outlives the grant.
const LIFETIME: Duration = Duration::from_secs(2);

/// The iterator, which is loaded when it is first asked for.
pub struct Mappings {
    is_granted: bool,
    /// The program, and a map with the time at which it stops listing.
    loaded: Option<Result<(Program, Map), Errno>>,
}

impl Mappings {
    /// These targets take `cgroup_scope`, which covers every process on the host. `cpu_sampling` is
    /// how an admin keeps a user away from BPF.
    pub fn new(target: TargetKind, rights: &Rights) -> Self {
        let covers_others = matches!(target, TargetKind::Cgroup | TargetKind::System);
        Self { is_granted: covers_others && rights.grants(Key::CpuSampling), loaded: None }
    }

    /// Returns a descriptor whose reading yields the records.
    pub fn of(&mut self, privilege: &Privilege, task: TaskId) -> io::Result<OwnedFd> {
        if !self.is_granted || !privilege.may_use_bpf() {
            return Err(Errno::EPERM.into());
        }
        let to_errno = |error: io::Error| Errno::try_from(error).unwrap_or(Errno::EINVAL);
        let loaded = self.loaded.get_or_insert_with(|| load(privilege).map_err(to_errno));
        let (program, expiry) = loaded.as_ref().map_err(|&errno| errno)?;
        privilege.with(privilege::TO_USE_BPF, || {
            expiry.set(0, &[clock::nanoseconds(clock::now() + LIFETIME)])?;
            program.iterate(Some(task))
        })
    }
}

fn load(privilege: &Privilege) -> io::Result<(Program, Map)> {
    let btf = kernel::btf().filter(has_sound_iterator).ok_or(Errno::EOPNOTSUPP)?;
    let hook = Hook::Iterator(btf.function("bpf_iter_task_vma").ok_or(Errno::EOPNOTSUPP)?);
    privilege.with(privilege::TO_USE_BPF, || {
        let expiry = Map::create(MapKind::Array, "safeprof_expiry", size_of::<u64>() as u32, 1)?;
        let code = assemble(&btf, &expiry).ok_or(Errno::EOPNOTSUPP)?.finish()?;
        Ok((Program::load(hook, "safeprof_maps", &code)?, expiry))
    })
}

/// Whether the iterator can keep to one task, as from Linux 6.1, and holds that task's `mm`. Before
/// commit 7ff94f276f8e it could use the `mm` of one that had exited. Types show backports, which a
/// version does not.
fn has_sound_iterator(btf: &Btf) -> bool {
    btf.member_u32("bpf_iter_seq_task_common", "pid").is_some()
        && btf.member_u64("bpf_iter_seq_task_vma_info", "mm").is_some()
}

/// The kernel runs the program for each mapping. It builds one record on its stack.
fn assemble(btf: &Btf, expiry: &Map) -> Option<Assembler> {
    let (meta, area, seq_file) = (Field::word(0), Field::word(2), Field::word(0));
    let in_area = |member| btf.member_u64("vm_area_struct", member);
    let slot = |word: usize| Field::word(word as i16 - RECORD_WORDS as i16);
    let copy = |code: &mut Assembler, word: Word, from: Register, field: Field| {
        code.load(R1, from, field);
        code.store(Frame, slot(word as usize), R1);
    };
    let mut code = Assembler::default();
    let [is_wanted, write, done] = code.labels();

    code.set(CONTEXT, R1);
    (0..RECORD_WORDS).for_each(|word| code.store(Frame, slot(word), 0));
    code.set_to_map(R1, expiry);
    code.set_to_address(R2, Frame, slot(0));
    code.call(Helper::MapLookupElem);
    code.jump_if(R0, Equal, 0, done);
    code.load(R9, R0, Field::word(0));
    code.call(Helper::KtimeGetNs);
    code.jump_if(R0, Above, R9, done);

    code.load(AREA, CONTEXT, area);
    code.jump_if(AREA, Equal, 0, done);
    code.load(R1, AREA, in_area("vm_flags")?);
    code.load(FILE, AREA, in_area("vm_file")?);
    code.jump_if(R1, SharesBitsWith, VM_EXEC as i32, is_wanted);
    code.jump_if(FILE, Equal, 0, done);

    code.place(is_wanted);
    copy(&mut code, Word::Start, AREA, in_area("vm_start")?);
    copy(&mut code, Word::End, AREA, in_area("vm_end")?);
    copy(&mut code, Word::Flags, AREA, in_area("vm_flags")?);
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
