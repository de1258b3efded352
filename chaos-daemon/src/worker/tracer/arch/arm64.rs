//! arm64.
//!
//! By the time that a thread stops for a signal, this kernel has overwritten the first argument of a
//! finished call, and has already moved the thread back to a call that it will restart.

use nix::libc;

use super::stub;
use crate::kernel::ptrace::{Call, Tid};

pub const AUDIT_ARCHITECTURE: u32 = 0xc000_00b7;
/// Whether a call's arguments can still be read once the thread has left it.
pub const KEEPS_ARGUMENTS: bool = false;
/// The vDSO's functions, each with its place in the stub. The first is `clock_gettime`.
pub const CLOCK_FUNCTIONS: &[(&str, usize)] = &[
    ("__kernel_clock_gettime", 0),
    ("__kernel_gettimeofday", stub::GETTIMEOFDAY),
];
pub const SYSCALL_INSTRUCTION: &[u8] = &SVC.to_le_bytes();
/// How many words before the saved instruction pointer a signal frame has its `stack_t`.
pub const FRAME_ALTERNATE_STACK: usize = 53;

/// Whether these words are a signal frame from its instruction pointer on. The processor's state,
/// padding and the header of the floating-point registers follow it.
pub fn is_signal_frame([_, _, _, header]: [u64; 4]) -> bool {
    header == 0x0000_0210_4650_8001
}

// The places of the registers in `user_pt_regs`. The arguments are the first six.
const CALL_NUMBER: usize = 8;
const SP: usize = 31;
const PC: usize = 32;
const GENERAL_REGISTERS: usize = 1;
const CURRENT_CALL: usize = 0x404;

const SVC: u32 = 0xd400_0001;
const BRANCH: u32 = 0x1400_0000;
const RET: u32 = 0xd65f_0000;
const BTI_C: u32 = 0xd503_245f;
const PACIASP: u32 = 0xd503_233f;

#[derive(Clone, Copy)]
pub struct Registers([u64; 34]);

impl Registers {
    /// Returns `None` for a 32-bit thread.
    pub fn of(tid: Tid) -> nix::Result<Option<Self>> {
        let mut words = [0; 34];
        let bytes = tid.read_registers(GENERAL_REGISTERS, &mut words)?;
        Ok((bytes == size_of_val(&words)).then_some(Self(words)))
    }

    pub fn write(&self, tid: Tid) -> nix::Result<()> {
        tid.write_registers(GENERAL_REGISTERS, self.0)
    }

    pub fn instruction(&self) -> u64 {
        self.0[PC]
    }

    pub fn stack(&self) -> u64 {
        self.0[SP]
    }

    pub fn result(&self) -> i64 {
        self.0[0].cast_signed()
    }

    pub fn set_result(&mut self, result: i64) {
        self.0[0] = result.cast_unsigned();
    }

    /// Makes the kernel skip the call that the thread is entering. The result is set first, or the
    /// tracer's death could leave the first argument as the result.
    pub fn skip_call(mut self, tid: Tid, result: i64) -> nix::Result<()> {
        self.set_result(result);
        self.write(tid)?;
        tid.write_registers(CURRENT_CALL, [u64::MAX])
    }

    #[allow(clippy::unused_self, reason = "x86-64 has an answer")]
    pub fn finished_call(&self) -> Option<Call> {
        None
    }

    /// Returns the call that the thread will go back to waiting in.
    pub fn waiting_call(&self, tid: Tid) -> Option<Call> {
        let call = Call {
            number: self.0[CALL_NUMBER].cast_signed(),
            arguments: *self.0.first_chunk()?,
        };
        (tid.read(self.0[PC], 4) == SYSCALL_INSTRUCTION).then_some(call)
    }

    /// Makes the thread repeat the call that it has just left.
    pub fn repeat_call(&mut self, call: &Call) {
        self.0[0] = call.arguments[0];
        self.0[PC] -= 4;
    }

    /// Makes a waiting call read its deadline from memory again. A futex would keep the old one, so
    /// it gets a spurious wake-up, which every caller must expect.
    pub fn reread_deadline(&mut self, call: &Call) {
        if call.number == libc::SYS_futex {
            self.set_result(0);
            self.0[PC] += 4;
        }
    }

    /// Returns the registers with which the thread makes `call` from `address`.
    pub fn for_call(mut self, address: u64, call: &Call) -> Self {
        self.0[..6].copy_from_slice(&call.arguments);
        self.0[CALL_NUMBER] = call.number.cast_unsigned();
        self.0[PC] = address;
        self
    }

    /// Returns code that makes a system call, and then puts these registers back. Its second part
    /// runs only if the tracer dies. It needs one register for the way back, and takes the linker's
    /// scratch register x16.
    pub fn borrowed_call_code(self, _: Tid) -> Vec<u8> {
        const LOAD_LITERAL: u32 = 0x5800_0000;
        const LOADED: [u32; 8] = [0, 1, 2, 3, 4, 5, 8, 16];
        // The values follow ten instructions, and each takes the room of two.
        let loads = (0..)
            .zip(LOADED)
            .map(|(index, register)| LOAD_LITERAL | (9 + index) << 5 | register);
        let instructions = [SVC].into_iter().chain(loads).chain([RET | 16 << 5]);
        let values =
            [0, 1, 2, 3, 4, 5, CALL_NUMBER, PC].map(|register| self.0[register].to_le_bytes());
        (instructions.flat_map(u32::to_le_bytes))
            .chain(values.concat())
            .collect()
    }
}

fn instruction_at(image: &[u8], at: usize) -> Option<u32> {
    image
        .get(at..)?
        .first_chunk()
        .copied()
        .map(u32::from_le_bytes)
}

fn branch(from: usize, to: usize) -> u32 {
    BRANCH | u32::try_from(to.wrapping_sub(from) >> 2 & 0x03ff_ffff).unwrap_or(0)
}

fn bytes(instructions: &[u32]) -> Vec<u8> {
    instructions
        .iter()
        .flat_map(|word| word.to_le_bytes())
        .collect()
}

/// With branch target identification, a function must begin with a landing pad.
fn has_landing_pad(image: &[u8], entry: usize) -> bool {
    matches!(instruction_at(image, entry), Some(BTI_C | PACIASP))
}

/// Returns the bytes that make the function at `entry` in `image` jump to `target`.
pub fn entry_patch(image: &[u8], entry: usize, target: usize) -> Vec<u8> {
    if has_landing_pad(image, entry) {
        bytes(&[BTI_C, branch(entry + 4, target)])
    } else {
        bytes(&[branch(entry, target)])
    }
}

/// Returns code for `place` that does what the function at `entry` did before it was patched, or
/// `None` if one of its first instructions depends on its own address.
pub fn displaced_prologue(image: &[u8], entry: usize, place: usize) -> Option<Vec<u8>> {
    let end = entry + if has_landing_pad(image, entry) { 8 } else { 4 };
    let mut code = Vec::new();
    for at in (entry..end).step_by(4) {
        let instruction = instruction_at(image, at)?;
        let is_relative = [
            (0x7c00_0000, 0x1400_0000), // b and bl
            (0xff00_0000, 0x5400_0000), // b.cond
            (0x7c00_0000, 0x3400_0000), // cbz and tbz
            (0x1f00_0000, 0x1000_0000), // adr and adrp
            (0x3b00_0000, 0x1800_0000), // a load of a literal
        ]
        .map(|(mask, bits)| instruction & mask == bits);
        if instruction & 0xfc00_0000 == BRANCH {
            let distance = (instruction << 6).cast_signed() >> 4;
            code.push(branch(
                place + at - entry,
                at.checked_add_signed(distance as isize)?,
            ));
        } else if is_relative.contains(&true) {
            return None;
        } else {
            code.push(instruction);
        }
    }
    code.push(branch(place + end - entry, end));
    Some(bytes(&code))
}

/// Returns a `clock_gettime` that makes the system call.
pub fn clock_by_syscall() -> Vec<u8> {
    const MOVE_113_TO_X8: u32 = 0xd280_0e28;
    bytes(&[MOVE_113_TO_X8, SVC, RET | 30 << 5])
}
