//! Encodes instructions as RFC 9669 defines them, and resolves jumps to labels.

use std::io;
use std::os::fd::{AsFd, AsRawFd};

/// A helper takes its arguments in R1 to R5, overwrites them, and returns in R0. `Stack` points
/// just above 512 bytes that the program may use.
#[derive(Clone, Copy)]
pub enum Register {
    R0,
    R1,
    R2,
    R3,
    R4,
    R5,
    R6,
    R7,
    R8,
    R9,
    Stack,
}

#[derive(Clone, Copy)]
pub enum Operand {
    Register(Register),
    Number(i32),
}

impl From<Register> for Operand {
    fn from(register: Register) -> Self {
        Self::Register(register)
    }
}

impl From<i32> for Operand {
    fn from(number: i32) -> Self {
        Self::Number(number)
    }
}

#[derive(Clone, Copy)]
pub enum Width {
    U8 = 0x10,
    U16 = 0x08,
    U32 = 0x00,
    U64 = 0x18,
}

#[derive(Clone, Copy)]
pub enum Operation {
    Add = 0x00,
    And = 0x50,
    ShiftLeft = 0x60,
    Set = 0xb0,
}

/// The tests compare unsigned numbers of 64 bits.
#[derive(Clone, Copy)]
pub enum Test {
    Equal = 0x10,
    AtLeast = 0x30,
    NotEqual = 0x50,
    Below = 0xa0,
    AtMost = 0xb0,
}

#[derive(Clone, Copy)]
pub enum Helper {
    MapLookup = 1,
    MonotonicTime = 5,
    Random = 7,
    StoreBytes = 9,
    TailCall = 12,
    Redirect = 23,
    LoadBytes = 26,
    RedirectPeer = 155,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Label(usize);

const ALWAYS: u8 = 0x05;

#[derive(Default)]
pub struct Assembler {
    code: Vec<[u8; 8]>,
    /// The position of each label, once it is placed.
    labels: Vec<Option<usize>>,
    jumps: Vec<(usize, Label)>,
}

impl Assembler {
    fn emit(&mut self, opcode: u8, destination: u8, source: u8, offset: i16, number: i32) {
        let registers = if cfg!(target_endian = "little") {
            source << 4 | destination
        } else {
            destination << 4 | source
        };
        let mut instruction = [opcode, registers, 0, 0, 0, 0, 0, 0];
        instruction[2..4].copy_from_slice(&offset.to_ne_bytes());
        instruction[4..].copy_from_slice(&number.to_ne_bytes());
        self.code.push(instruction);
    }

    fn emit_with(&mut self, opcode: u8, register: Register, operand: Operand) {
        match operand {
            Operand::Register(source) => {
                self.emit(opcode | 0x08, register as u8, source as u8, 0, 0)
            }
            Operand::Number(number) => self.emit(opcode, register as u8, 0, 0, number),
        }
    }

    pub fn compute(
        &mut self,
        register: Register,
        operation: Operation,
        operand: impl Into<Operand>,
    ) {
        self.emit_with(0x07 | operation as u8, register, operand.into());
    }

    pub fn set(&mut self, register: Register, operand: impl Into<Operand>) {
        self.compute(register, Operation::Set, operand);
    }

    #[allow(
        clippy::cast_possible_truncation,
        reason = "each instruction holds one half"
    )]
    pub fn set_wide(&mut self, register: Register, number: u64) {
        self.emit(0x18, register as u8, 0, 0, number as i32);
        self.emit(0, 0, 0, 0, (number >> 32) as i32);
    }

    /// The map must stay open until the program is loaded.
    pub fn set_map(&mut self, register: Register, map: &impl AsFd) {
        self.emit(0x18, register as u8, 1, 0, map.as_fd().as_raw_fd());
        self.emit(0, 0, 0, 0, 0);
    }

    pub fn point_to_stack(&mut self, register: Register, offset: i16) {
        self.set(register, Register::Stack);
        self.compute(register, Operation::Add, i32::from(offset));
    }

    pub fn load(&mut self, register: Register, width: Width, (base, offset): (Register, i16)) {
        self.emit(0x61 | width as u8, register as u8, base as u8, offset, 0);
    }

    pub fn store(
        &mut self,
        (base, offset): (Register, i16),
        width: Width,
        value: impl Into<Operand>,
    ) {
        match value.into() {
            Operand::Register(source) => {
                self.emit(0x63 | width as u8, base as u8, source as u8, offset, 0)
            }
            Operand::Number(number) => self.emit(0x62 | width as u8, base as u8, 0, offset, number),
        }
    }

    /// Adds `value` to the 64 bits that `pointer` points to.
    pub fn add_atomically(&mut self, pointer: Register, value: Register) {
        self.emit(0xdb, pointer as u8, value as u8, 0, 0);
    }

    /// Turns the register's low 16, 32 or 64 bits from network order into a number.
    pub fn swap_from_network(&mut self, register: Register, bits: i32) {
        self.emit(0xdc, register as u8, 0, 0, bits);
    }

    pub fn call(&mut self, helper: Helper) {
        self.emit(0x85, 0, 0, 0, helper as i32);
    }

    pub fn exit_with(&mut self, value: impl Into<Operand>) {
        self.set(Register::R0, value);
        self.emit(0x95, 0, 0, 0, 0);
    }

    pub fn label(&mut self) -> Label {
        self.labels.push(None);
        Label(self.labels.len() - 1)
    }

    pub fn place(&mut self, label: Label) {
        self.labels[label.0] = Some(self.code.len());
    }

    pub fn jump(&mut self, label: Label) {
        self.jumps.push((self.code.len(), label));
        self.emit(ALWAYS, 0, 0, 0, 0);
    }

    pub fn jump_if(
        &mut self,
        register: Register,
        test: Test,
        operand: impl Into<Operand>,
        label: Label,
    ) {
        self.jumps.push((self.code.len(), label));
        self.emit_with(ALWAYS | test as u8, register, operand.into());
    }

    /// Resolves the jumps, which all lead forward. One that is too long goes by way of a later jump
    /// to the same label.
    pub(crate) fn finish(mut self) -> io::Result<Vec<[u8; 8]>> {
        let mut relays = vec![None; self.labels.len()];
        for &(at, label) in self.jumps.iter().rev() {
            let offset = |to: Option<usize>| i16::try_from(to?.checked_sub(at + 1)?).ok();
            let offset = offset(self.labels[label.0]).or(offset(relays[label.0]));
            let offset = offset.ok_or_else(|| io::Error::other("the program is too long"))?;
            self.code[at][2..4].copy_from_slice(&offset.to_ne_bytes());
            if self.code[at][0] == ALWAYS {
                relays[label.0] = Some(at);
            }
        }
        Ok(self.code)
    }
}
