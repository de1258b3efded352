//! x86-64.

use nix::libc;

use super::stub;
use crate::kernel::ptrace::{Call, RESTART_UNLESS_HANDLED, Tid};

pub const AUDIT_ARCHITECTURE: u32 = 0xc000_003e;
/// Whether a call's arguments can still be read once the thread has left it.
pub const KEEPS_ARGUMENTS: bool = true;
/// The vDSO's functions, each with its place in the stub. The first is `clock_gettime`.
pub const CLOCK_FUNCTIONS: &[(&str, usize)] = &[
    ("__vdso_clock_gettime", 0),
    ("__vdso_gettimeofday", stub::GETTIMEOFDAY),
    ("__vdso_time", stub::TIME),
];
pub const SYSCALL_INSTRUCTION: &[u8] = &[0x0f, 0x05];
/// How many words before the saved instruction pointer a signal frame has its `stack_t`.
pub const FRAME_ALTERNATE_STACK: usize = 19;

/// Whether these words are a signal frame from its instruction pointer on. The flags and the
/// segments of 64-bit code follow it.
pub fn is_signal_frame([_, _, segments, _]: [u64; 4]) -> bool {
    segments == 0x002b_0000_0000_0033
}

// The places of the registers in `user_regs_struct`.
const R11: usize = 6;
const R10: usize = 7;
const R9: usize = 8;
const R8: usize = 9;
const RAX: usize = 10;
const RCX: usize = 11;
const RDX: usize = 12;
const RSI: usize = 13;
const RDI: usize = 14;
const CALL_NUMBER: usize = 15;
const RIP: usize = 16;
const RSP: usize = 19;
const ARGUMENTS: [usize; 6] = [RDI, RSI, RDX, R10, R8, R9];
const GENERAL_REGISTERS: usize = 1;
/// With this result, the kernel restarts a call through `restart_syscall`.
const RESTART_BLOCK: i64 = -516;

#[derive(Clone, Copy)]
pub struct Registers([u64; 27]);

impl Registers {
    /// Returns `None` for a 32-bit thread.
    pub fn of(tid: Tid) -> nix::Result<Option<Self>> {
        let mut words = [0; 27];
        let bytes = tid.read_registers(GENERAL_REGISTERS, &mut words)?;
        Ok((bytes == size_of_val(&words)).then_some(Self(words)))
    }

    pub fn write(&self, tid: Tid) -> nix::Result<()> {
        tid.write_registers(GENERAL_REGISTERS, self.0)
    }

    pub fn instruction(&self) -> u64 {
        self.0[RIP]
    }

    pub fn stack(&self) -> u64 {
        self.0[RSP]
    }

    pub fn result(&self) -> i64 {
        self.0[RAX].cast_signed()
    }

    pub fn set_result(&mut self, result: i64) {
        self.0[RAX] = result.cast_unsigned();
    }

    /// Makes the kernel skip the call that the thread is entering.
    pub fn skip_call(mut self, tid: Tid, result: i64) -> nix::Result<()> {
        self.0[CALL_NUMBER] = u64::MAX;
        self.set_result(result);
        self.write(tid)
    }

    /// Returns the call that the thread has just left. `syscall` puts its return address in rcx, so
    /// the two differ once a signal handler is due to run, with other arguments.
    pub fn finished_call(&self) -> Option<Call> {
        let number = self.0[CALL_NUMBER].cast_signed();
        let arguments = ARGUMENTS.map(|register| self.0[register]);
        (number >= 0 && self.0[RIP] == self.0[RCX]).then_some(Call { number, arguments })
    }

    /// Returns the call that the thread will go back to waiting in.
    pub fn waiting_call(&self, _: Tid) -> Option<Call> {
        let is_restarted = matches!(self.result(), RESTART_BLOCK | -514..=-512);
        self.finished_call().filter(|_| is_restarted)
    }

    /// Makes the thread repeat the call that it has just left, unless a signal handler runs.
    pub fn repeat_call(&mut self, _: &Call) {
        self.set_result(RESTART_UNLESS_HANDLED);
    }

    /// Makes a waiting call read its deadline from memory again.
    pub fn reread_deadline(&mut self, call: &Call) {
        self.repeat_call(call);
    }

    /// Returns the registers with which the thread makes `call` from `address`.
    pub fn for_call(mut self, address: u64, call: &Call) -> Self {
        self.0[RIP] = address;
        self.0[RAX] = call.number.cast_unsigned();
        self.0[CALL_NUMBER] = u64::MAX;
        for (register, argument) in ARGUMENTS.into_iter().zip(call.arguments) {
            self.0[register] = argument;
        }
        self
    }

    /// Returns code that makes a system call, and then puts these registers back. Its second part
    /// runs only if the tracer dies, and restarts an interrupted call as the kernel would have.
    pub fn borrowed_call_code(mut self, tid: Tid) -> Vec<u8> {
        if let Some(call) = self.waiting_call(tid) {
            let is_block = self.result() == RESTART_BLOCK;
            self.set_result(if is_block {
                libc::SYS_restart_syscall
            } else {
                call.number
            });
            self.0[RIP] -= SYSCALL_INSTRUCTION.len() as u64;
        }
        let mut code = SYSCALL_INSTRUCTION.to_vec();
        for (move_immediate, register) in [
            ([0x48, 0xb8], RAX),
            ([0x48, 0xb9], RCX),
            ([0x48, 0xba], RDX),
            ([0x48, 0xbe], RSI),
            ([0x48, 0xbf], RDI),
            ([0x49, 0xb8], R8),
            ([0x49, 0xb9], R9),
            ([0x49, 0xba], R10),
            ([0x49, 0xbb], R11),
        ] {
            code.extend(move_immediate);
            code.extend(self.0[register].to_le_bytes());
        }
        // A jump through the word that follows it.
        code.extend([0xff, 0x25, 0, 0, 0, 0]);
        code.extend(self.0[RIP].to_le_bytes());
        code
    }
}

const JUMP: &[u8] = &[0xe9];
const JUMP_BYTES: usize = 5;

fn branch(opcode: &[u8], from: usize, to: usize) -> Vec<u8> {
    let distance = to.wrapping_sub(from + opcode.len() + 4);
    [opcode, &distance.to_le_bytes()[..4]].concat()
}

/// Returns the bytes that make the function at `entry` in `image` jump to `target`.
pub fn entry_patch(_image: &[u8], entry: usize, target: usize) -> Vec<u8> {
    branch(JUMP, entry, target)
}

/// Returns code for `place` that does what the function at `entry` did before it was patched, or
/// `None` if its first instructions are not of the usual kinds.
pub fn displaced_prologue(image: &[u8], entry: usize, place: usize) -> Option<Vec<u8>> {
    let mut code = Vec::new();
    let mut at = entry;
    while at < entry + JUMP_BYTES {
        let here = place + code.len();
        let rest = image.get(at..)?;
        let target =
            |length: usize, distance: i32| (at + length).checked_add_signed(distance as isize);
        let (length, moved) = match *rest {
            [0xe9, a, b, c, d, ..] => {
                let to = target(5, i32::from_le_bytes([a, b, c, d]))?;
                return Some([code, branch(JUMP, here, to)].concat());
            }
            [condition @ 0x70..=0x7f, distance, ..] => {
                let to = target(2, distance.cast_signed().into())?;
                (2, branch(&[0x0f, condition + 0x10], here, to))
            }
            [0x0f, condition @ 0x80..=0x8f, a, b, c, d, ..] => {
                let to = target(6, i32::from_le_bytes([a, b, c, d]))?;
                (6, branch(&[0x0f, condition], here, to))
            }
            _ => plain_length(rest).map(|length| (length, rest[..length].to_vec()))?,
        };
        code.extend(moved);
        at += length;
    }
    code.extend(branch(JUMP, place + code.len(), at));
    Some(code)
}

/// Returns the length of an instruction that does the same at any address.
#[allow(
    clippy::match_same_arms,
    reason = "each arm is one kind of instruction"
)]
fn plain_length(code: &[u8]) -> Option<usize> {
    match *code {
        // endbr64
        [0xf3, 0x0f, 0x1e, 0xfa, ..] => Some(4),
        // push
        [0x50..=0x57, ..] => Some(1),
        [0x41, 0x50..=0x57, ..] => Some(2),
        // xor, cmp, movsxd, test and mov, between registers
        [0x31 | 0x39 | 0x63 | 0x85 | 0x89, 0xc0..=0xff, ..] => Some(2),
        [
            0x40..=0x4f,
            0x31 | 0x39 | 0x63 | 0x85 | 0x89,
            0xc0..=0xff,
            ..,
        ] => Some(3),
        // arithmetic on a register and a byte
        [0x83, 0xc0..=0xff, _, ..] => Some(3),
        [0x40..=0x4f, 0x83, 0xc0..=0xff, _, ..] => Some(4),
        _ => None,
    }
}

/// Returns a `clock_gettime` that makes the system call.
pub fn clock_by_syscall() -> Vec<u8> {
    let number = &libc::SYS_clock_gettime.to_le_bytes()[..4];
    [&[0xb8], number, SYSCALL_INSTRUCTION, &[0xc3]].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prologue_is_moved_whole_with_its_branches_still_aimed_right() {
        let moved = |bytes: &[u8]| displaced_prologue(&[bytes, &[0xcc; 8]].concat(), 0, 0x100);
        // push rbp; mov rbp, rsp; push r15
        assert_eq!(
            moved(&[0x55, 0x48, 0x89, 0xe5, 0x41, 0x57]).unwrap(),
            [
                0x55, 0x48, 0x89, 0xe5, 0x41, 0x57, 0xe9, 0xfb, 0xfe, 0xff, 0xff
            ]
        );
        // cmp edi, 15; ja 0x45
        assert_eq!(
            moved(&[0x83, 0xff, 0x0f, 0x77, 0x40]).unwrap(),
            [
                0x83, 0xff, 0x0f, 0x0f, 0x87, 0x3c, 0xff, 0xff, 0xff, 0xe9, 0xf7, 0xfe, 0xff, 0xff
            ]
        );
        // jmp 0x105
        assert_eq!(moved(&[0xe9, 0, 1, 0, 0]).unwrap(), [0xe9, 0, 0, 0, 0]);
        // push rbp; lea rax, [rip]
        assert_eq!(moved(&[0x55, 0x48, 0x8d, 0x05, 0, 0, 0, 0]), None);
    }
}
