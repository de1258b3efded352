//! The eBPF code that reads a packet's fields, for a classifier.

use faultline_bpf::Register::{R0, R1, R2, R3, R4, R6, R8, R9, Stack};
use faultline_bpf::{Assembler, Helper, Label, Operation, Register, Test, Width};

/// This register holds the program's argument, the kernel's `__sk_buff`.
pub const PACKET: Register = R6;
pub const PACKET_TYPE: (Register, i16) = (PACKET, 4);
pub const MARK: (Register, i16) = (PACKET, 8);
pub const ETHER_TYPE: (Register, i16) = (PACKET, 16);

/// `find_transport` leaves the protocol's number here.
pub const PROTOCOL: (Register, i16) = (Stack, -1);
/// It leaves the offset of the protocol's header here.
const TRANSPORT: Register = R8;
/// No bytes can be loaded from this offset, which stands for the header that a fragment lacks.
const NO_TRANSPORT: i32 = 1 << 20;
/// Sixteen bytes of the stack, for bytes on their way from or to the packet.
pub const BUFFER: i16 = -24;
const MAX_EXTENSION_HEADERS: usize = 4;

#[derive(Clone, Copy)]
pub enum Offset {
    Frame(i32),
    Transport(i32),
}

/// Copies bytes of the packet to the stack. R0 is then 0 if the packet had them.
pub fn copy(code: &mut Assembler, from: Offset, length: i32, to: i16) {
    code.set(R1, PACKET);
    match from {
        Offset::Frame(offset) => code.set(R2, offset),
        Offset::Transport(offset) => {
            code.set(R2, TRANSPORT);
            code.compute(R2, Operation::Add, offset);
        }
    }
    code.point_to_stack(R3, to);
    code.set(R4, length);
    code.call(Helper::LoadBytes);
}

/// Reads up to 8 bytes into R0 as one number, or jumps if the packet lacks them.
pub fn read(code: &mut Assembler, from: Offset, length: i16, missing: Label) {
    code.store((Stack, BUFFER), Width::U64, 0);
    copy(code, from, length.into(), BUFFER + 8 - length);
    code.jump_if(R0, Test::NotEqual, 0, missing);
    code.load(R0, Width::U64, (Stack, BUFFER));
    code.swap_from_network(R0, 64);
}

pub fn read_ether_type(code: &mut Assembler) {
    code.load(R0, Width::U32, ETHER_TYPE);
    code.swap_from_network(R0, 16);
}

/// Finds the transport header, as nftables does. The IP header is at the offset `network`.
pub fn find_transport(code: &mut Assembler, network: i32) {
    let [v6, fragment, check_offset, done] = [(); 4].map(|()| code.label());
    let byte = |code: &mut Assembler, register, at: i16| {
        code.load(register, Width::U8, (Stack, BUFFER + at));
    };
    let fragment_offset = |code: &mut Assembler, at: i16, mask: i32| {
        code.load(R0, Width::U16, (Stack, BUFFER + at));
        code.swap_from_network(R0, 16);
        code.compute(R0, Operation::And, mask);
    };
    copy(code, Offset::Frame(network), 16, BUFFER);
    read_ether_type(code);
    code.jump_if(R0, Test::Equal, 0x86dd, v6);
    byte(code, R9, 9);
    byte(code, TRANSPORT, 0);
    code.compute(TRANSPORT, Operation::And, 0xf);
    code.compute(TRANSPORT, Operation::ShiftLeft, 2);
    code.compute(TRANSPORT, Operation::Add, network);
    fragment_offset(code, 6, 0x1fff);
    code.jump(check_offset);

    code.place(v6);
    byte(code, R9, 6);
    code.set(TRANSPORT, network + 40);
    for _ in 0..MAX_EXTENSION_HEADERS {
        let skip = code.label();
        // These are the hop-by-hop, routing and destination headers.
        for extension in [0, 43, 60] {
            code.jump_if(R9, Test::Equal, extension, skip);
        }
        code.jump_if(R9, Test::Equal, 44, fragment);
        code.jump(done);
        code.place(skip);
        copy(code, Offset::Transport(0), 8, BUFFER);
        byte(code, R9, 0);
        byte(code, R0, 1);
        code.compute(R0, Operation::Add, 1);
        code.compute(R0, Operation::ShiftLeft, 3);
        code.compute(TRANSPORT, Operation::Add, R0);
    }
    code.jump(done);

    code.place(fragment);
    copy(code, Offset::Transport(0), 8, BUFFER);
    byte(code, R9, 0);
    code.compute(TRANSPORT, Operation::Add, 8);
    fragment_offset(code, 2, 0xfff8);
    code.place(check_offset);
    code.jump_if(R0, Test::Equal, 0, done);
    code.set(TRANSPORT, NO_TRANSPORT);
    code.place(done);
    code.store(PROTOCOL, Width::U8, R9);
}
