//! The machine code that takes the place of the vDSO's clock functions. It has only relative
//! references, so it can be copied anywhere.
//!
//! It reads the true clock, and then a page of words: the tracer's thread ID, a deadline on the boot
//! clock, and an offset for each of ten clocks. It adds the offset only while the ID is not zero and
//! the deadline is ahead. A time before zero becomes zero.
#![allow(unsafe_code)]

use std::arch::global_asm;

pub const GETTIMEOFDAY: usize = 176;
pub const TIME: usize = 256;
/// The instructions that the patch displaces go here, with a jump back to the rest.
pub const ORIGINAL: usize = 320;
/// The code of a borrowed system call goes here.
pub const BORROWED_CALL: usize = 368;
/// The word that holds the page's address.
pub const PAGE_ADDRESS: usize = 496;
/// The word by which a later daemon recognises the stub. Its place, and that of the page's address,
/// count from the vDSO's end, and must stay the same in every release.
pub const MAGIC: usize = 504;
pub const STUB_BYTES: usize = 512;

// SAFETY: the assembly below defines the symbol as this many read-only bytes.
unsafe extern "C" {
    #[link_name = "faultline_clock_stub"]
    pub safe static STUB: [u8; STUB_BYTES];
}

macro_rules! stub {
    ($clock_gettime:literal, $gettimeofday:literal, $time:literal) => {
        global_asm!(
            ".pushsection .rodata.faultline_clock_stub, \"a\"",
            ".p2align 4",
            ".globl faultline_clock_stub",
            ".hidden faultline_clock_stub",
            "faultline_clock_stub:",
            ".Lstub:",
            $clock_gettime,
            ".org {gettimeofday}",
            $gettimeofday,
            ".org {time}",
            $time,
            ".org {original}",
            ".Loriginal:",
            ".org {page}",
            ".Lpage:",
            ".org {magic}",
            ".ascii \"faultlin\"",
            ".popsection",
            gettimeofday = const GETTIMEOFDAY,
            time = const TIME,
            original = const ORIGINAL,
            page = const PAGE_ADDRESS,
            magic = const MAGIC,
        );
    };
}

#[cfg(target_arch = "x86_64")]
stub!(
    "
        push rbx
        push rbp
        sub rsp, 24
        mov ebx, edi                        // the clock
        mov rbp, rsi                        // the caller's timespec
        call .Loriginal
        test eax, eax
        jnz .Lreturn
        cmp ebx, 9
        ja .Lreturn
        mov rcx, [rip + .Lpage]
        test dword ptr [rcx], 0x3fffffff    // the tracer's ID
        jz .Lreturn
        mov rbx, [rcx + 16 + rbx * 8]       // the offset
        test rbx, rbx
        jz .Lreturn
        mov edi, 7                          // CLOCK_BOOTTIME
        mov rsi, rsp
        call .Loriginal
        test eax, eax
        jnz .Lsucceed
        mov rcx, [rip + .Lpage]
        imul rax, [rsp], 1000000000
        add rax, [rsp + 8]
        cmp rax, [rcx + 8]                  // the deadline
        jae .Lsucceed
        imul rcx, [rbp], 1000000000
        add rcx, [rbp + 8]
        add rcx, rbx
        jc .Lsplit                          // a negative offset carries unless it passes zero
        test rbx, rbx
        jns .Lsplit
        xor ecx, ecx
    .Lsplit:
        mov rax, rcx                        // divide by a billion, with its reciprocal
        shr rax, 9
        movabs rdx, 0x44b82fa09b5a53
        mul rdx
        shr rdx, 11
        mov [rbp], rdx
        imul rdx, rdx, 1000000000
        sub rcx, rdx
        mov [rbp + 8], rcx
    .Lsucceed:
        xor eax, eax
    .Lreturn:
        add rsp, 24
        pop rbp
        pop rbx
        ret
    ",
    "
        xor eax, eax
        test rsi, rsi
        jz .Lno_zone
        mov [rsi], rax                      // the obsolete time zone is UTC
    .Lno_zone:
        test rdi, rdi
        jz .Lno_timeval
        push rdi
        sub rsp, 16
        xor edi, edi                        // CLOCK_REALTIME
        mov rsi, rsp
        call .Lstub
        pop rcx
        pop rax
        pop rdi
        mov esi, 1000
        xor edx, edx
        div esi
        mov [rdi], rcx
        mov [rdi + 8], rax
        xor eax, eax
    .Lno_timeval:
        ret
    ",
    "
        push rdi
        sub rsp, 16
        mov edi, 5                          // CLOCK_REALTIME_COARSE
        mov rsi, rsp
        call .Lstub
        pop rax
        pop rcx
        pop rdi
        test rdi, rdi
        jz .Lno_pointer
        mov [rdi], rax
    .Lno_pointer:
        ret
    "
);

// The vDSO of arm64 has no `time`.
#[cfg(target_arch = "aarch64")]
stub!(
    "
        stp x29, x30, [sp, #-48]!
        mov x29, sp
        stp x19, x20, [sp, #16]
        mov w19, w0                         // the clock
        mov x20, x1                         // the caller's timespec
        bl .Loriginal
        cbnz w0, .Lreturn
        cmp w19, #9
        b.hi .Lreturn
        ldr x2, .Lpage
        ldr w3, [x2], #16
        tst w3, #0x3fffffff                 // the tracer's ID
        b.eq .Lreturn
        ldr x19, [x2, x19, lsl #3]          // the offset
        cbz x19, .Lreturn
        mov w0, #7                          // CLOCK_BOOTTIME
        add x1, sp, #32
        bl .Loriginal
        cbnz w0, .Lsucceed
        mov x4, #0xca00                     // a billion
        movk x4, #0x3b9a, lsl #16
        ldr x2, .Lpage
        ldr x2, [x2, #8]                    // the deadline
        ldp x5, x6, [sp, #32]
        madd x5, x5, x4, x6
        cmp x5, x2
        b.hs .Lsucceed
        ldp x5, x6, [x20]
        madd x5, x5, x4, x6
        adds x5, x5, x19
        b.cs .Lsplit                        // a negative offset carries unless it passes zero
        tbz x19, #63, .Lsplit
        mov x5, #0
    .Lsplit:
        udiv x6, x5, x4
        msub x5, x6, x4, x5
        stp x6, x5, [x20]
    .Lsucceed:
        mov w0, #0
    .Lreturn:
        ldp x19, x20, [sp, #16]
        ldp x29, x30, [sp], #48
        ret
    ",
    "
        cbz x1, .Lno_zone
        str xzr, [x1]                       // the obsolete time zone is UTC
    .Lno_zone:
        cbz x0, .Lno_timeval
        stp x29, x30, [sp, #-48]!
        mov x29, sp
        str x0, [sp, #16]
        mov w0, #0                          // CLOCK_REALTIME
        add x1, sp, #32
        bl .Lstub
        ldp x2, x3, [sp, #32]
        mov x4, #1000
        udiv x3, x3, x4
        ldr x1, [sp, #16]
        stp x2, x3, [x1]
        mov w0, #0
        ldp x29, x30, [sp], #48
    .Lno_timeval:
        ret
    ",
    ""
);
