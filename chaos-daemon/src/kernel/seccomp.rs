//! Predicts what a thread's seccomp filters would do with a system call, by running them.

use nix::errno::Errno;
use nix::libc;

use super::ptrace::{Call, Tid};
use super::threads::Status;

/// The order is that of severity.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Allowed,
    /// The call would fail, and nothing else would happen.
    Denied,
    /// The thread would be killed or signalled, or a supervisor told, or the filter cannot be read.
    Harmful,
}

/// The thread must be stopped. `instruction` is the address from which it would make the call.
pub fn predict(tid: Tid, architecture: u32, instruction: u64, call: &Call) -> Verdict {
    if Status::of(tid).is_some_and(|status| !status.has_seccomp) {
        return Verdict::Allowed;
    }
    let data = seccomp_data(architecture, instruction, call);
    let mut worst = Verdict::Allowed;
    for index in 0.. {
        match tid.seccomp_filter(index) {
            Ok(filter) => worst = worst.max(verdict(run(&filter, &data))),
            Err(Errno::ENOENT) => break,
            Err(_) => return Verdict::Harmful,
        }
    }
    worst
}

fn halves(word: u64) -> [u32; 2] {
    [(word & 0xffff_ffff) as u32, (word >> 32) as u32]
}

/// Lays a call out as the kernel's `struct seccomp_data`.
fn seccomp_data(architecture: u32, instruction: u64, call: &Call) -> Vec<u32> {
    let [number, _] = halves(call.number.cast_unsigned());
    let words = [instruction].into_iter().chain(call.arguments);
    [number, architecture]
        .into_iter()
        .chain(words.flat_map(halves))
        .collect()
}

fn verdict(result: Option<u32>) -> Verdict {
    match result.map(|result| result & libc::SECCOMP_RET_ACTION_FULL) {
        Some(libc::SECCOMP_RET_ALLOW | libc::SECCOMP_RET_LOG) => Verdict::Allowed,
        Some(libc::SECCOMP_RET_ERRNO | libc::SECCOMP_RET_TRACE) => Verdict::Denied,
        _ => Verdict::Harmful,
    }
}

/// Runs classic BPF. It always ends, since a program can only jump forward.
fn run(filter: &[u64], data: &[u32]) -> Option<u32> {
    let mut accumulator = 0_u32;
    let mut index = 0;
    let mut memory = [0; 16];
    let mut instructions = filter.iter();
    loop {
        let [head, constant] = halves(*instructions.next()?);
        let [code, _, if_true, if_false] = head.to_le_bytes().map(u32::from);
        let operand = if code & libc::BPF_X == 0 {
            constant
        } else {
            index
        };
        let load = |memory: &[u32]| match code & 0xe0 {
            libc::BPF_IMM => Some(constant),
            libc::BPF_ABS => data.get(constant as usize / 4).copied(),
            libc::BPF_MEM => memory.get(constant as usize).copied(),
            libc::BPF_LEN => size_of_val(data).try_into().ok(),
            _ => None,
        };
        match code & 0x07 {
            libc::BPF_LD => accumulator = load(&memory)?,
            libc::BPF_LDX => index = load(&memory)?,
            libc::BPF_ST => *memory.get_mut(constant as usize)? = accumulator,
            libc::BPF_STX => *memory.get_mut(constant as usize)? = index,
            libc::BPF_ALU => accumulator = calculate(code & 0xf0, accumulator, operand)?,
            libc::BPF_JMP => {
                let choose = |holds| if holds { if_true } else { if_false };
                let skipped = match code & 0xf0 {
                    libc::BPF_JA => constant,
                    libc::BPF_JEQ => choose(accumulator == operand),
                    libc::BPF_JGT => choose(accumulator > operand),
                    libc::BPF_JGE => choose(accumulator >= operand),
                    libc::BPF_JSET => choose(accumulator & operand != 0),
                    _ => return None,
                };
                instructions = instructions.as_slice().get(skipped as usize..)?.iter();
            }
            libc::BPF_RET if code & libc::BPF_A == 0 => return Some(constant),
            libc::BPF_RET => return Some(accumulator),
            _ if code & libc::BPF_TXA == 0 => index = accumulator,
            _ => accumulator = index,
        }
    }
}

fn calculate(operation: u32, left: u32, right: u32) -> Option<u32> {
    match operation {
        libc::BPF_ADD => Some(left.wrapping_add(right)),
        libc::BPF_SUB => Some(left.wrapping_sub(right)),
        libc::BPF_MUL => Some(left.wrapping_mul(right)),
        libc::BPF_DIV => left.checked_div(right),
        libc::BPF_OR => Some(left | right),
        libc::BPF_AND => Some(left & right),
        libc::BPF_XOR => Some(left ^ right),
        libc::BPF_LSH => left.checked_shl(right),
        libc::BPF_RSH => left.checked_shr(right),
        libc::BPF_NEG => Some(left.wrapping_neg()),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use nix::libc::{
        BPF_ABS, BPF_ALU, BPF_AND, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_LD, BPF_RET, SECCOMP_RET_ALLOW,
        SECCOMP_RET_ERRNO, SECCOMP_RET_KILL_PROCESS,
    };

    use super::*;

    fn instruction(code: u32, if_true: u32, if_false: u32, constant: u32) -> u64 {
        u64::from(code | if_true << 16 | if_false << 24) | u64::from(constant) << 32
    }

    #[test]
    fn a_filter_is_judged_by_the_number_and_the_arguments() {
        // It kills for a number from 1000, and denies call 9 if bit 2 of its third argument is set.
        let filter = [
            instruction(BPF_LD | BPF_ABS, 0, 0, 0),
            instruction(BPF_JMP | BPF_JGE, 6, 0, 1000),
            instruction(BPF_JMP | BPF_JEQ, 0, 3, 9),
            instruction(BPF_LD | BPF_ABS, 0, 0, 32),
            instruction(BPF_ALU | BPF_AND, 0, 0, 4),
            instruction(BPF_JMP | BPF_JEQ, 0, 1, 0),
            instruction(BPF_RET, 0, 0, SECCOMP_RET_ALLOW),
            instruction(BPF_RET, 0, 0, SECCOMP_RET_ERRNO | 1),
            instruction(BPF_RET, 0, 0, SECCOMP_RET_KILL_PROCESS),
        ];
        for (number, third, expected) in [
            (1, 4, Verdict::Allowed),
            (9, 1, Verdict::Allowed),
            (9, 5, Verdict::Denied),
            (-1, 0, Verdict::Harmful),
        ] {
            let arguments = [0, 0, third, 0, 0, 0];
            let data = seccomp_data(0, 0, &Call { number, arguments });
            assert_eq!(verdict(run(&filter, &data)), expected, "{number} {third}");
        }
    }

    #[test]
    fn any_words_run_without_a_panic() {
        let mut random = fastrand::Rng::with_seed(1);
        let ended = (0..20_000).filter(|_| {
            let filter = [(); 8].map(|()| random.u64(..) & 0x0000_003f_0303_00ff);
            run(&filter, &[7; 16]).is_some()
        });
        assert!(ended.count() > 1000);
    }
}
