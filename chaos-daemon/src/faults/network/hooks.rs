//! Where a fault's packets are matched on an interface, and what is done to them there.

use std::ffi::CStr;

use super::interfaces::InterfaceDirection;
use super::stage::{Stage, c_name};
use crate::kernel::nft::conditions::marked;
use crate::kernel::nft::{Chain, Expr, Hook};
use crate::kernel::tc::filters::Direction;

/// No link has this index. A packet that is forwarded to it is lost with no error to its sender. A
/// dropped packet would differ: UDP reports an error, and TCP treats it as local congestion.
const BLACKHOLE_LINK: i32 = i32::MAX;
/// With a stage added, this comes after NAT.
pub const LATE_PRIORITY: i32 = 1_000;
/// With a stage added, this comes before reassembly and connection tracking.
pub const EARLY_PRIORITY: i32 = -100_000;

/// What becomes of a packet that matches.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    /// The packet is dropped with this probability.
    Drop(f64),
    /// A TCP segment is answered with a reset, and any other packet is dropped.
    Reject,
    /// The packet is sent to the shaper whose entry link has this index.
    Shape(i32),
}

impl Action {
    /// The statements that act on a packet at an egress hook.
    pub fn at_egress(self) -> Vec<Expr> {
        match self {
            Self::Shape(entry) => forward(entry),
            Self::Drop(_) | Self::Reject => forward(BLACKHOLE_LINK),
        }
    }
}

/// A netfilter hook at which an interface's rules are matched.
pub struct HookPoint {
    pub hook: Hook,
    pub priority: i32,
    /// Whether the packets there are from the pod or to it.
    pub direction: Direction,
    /// A packet that meets any of these conditions is left alone.
    pub exemptions: Vec<Vec<Expr>>,
    /// Rules for the packets that are not exempt, which run before the statements.
    pub preparations: Vec<Vec<Expr>>,
    pub statements: Vec<Expr>,
}

impl HookPoint {
    pub fn new(hook: Hook, priority: i32, direction: Direction, statements: Vec<Expr>) -> Self {
        Self {
            hook,
            priority,
            direction,
            exemptions: Vec::new(),
            preparations: Vec::new(),
            statements,
        }
    }

    pub fn except(mut self, conditions: impl IntoIterator<Item = Vec<Expr>>) -> Self {
        self.exemptions.extend(conditions);
        self
    }
}

pub fn forward(link: i32) -> Vec<Expr> {
    vec![Expr::Load(link.to_ne_bytes().into()), Expr::Forward]
}

pub fn set_mark(mark: [u8; 4]) -> Vec<Expr> {
    vec![Expr::Load(mark.into()), Expr::StoreMark]
}

/// The egress hook of a link, for the packets that this stage and later ones have not yet seen.
pub fn egress(link: &CStr, direction: Direction, action: Action, stage: Stage) -> HookPoint {
    let seen = marked(stage.mark(), Stage::LAST.mark());
    let taken = marked(Stage::FIRST.taken_mark(), Stage::LAST.taken_mark());
    HookPoint::new(
        Hook::Egress(link.into()),
        stage.0.into(),
        direction,
        action.at_egress(),
    )
    .except([seen, taken])
}

pub fn on_interface(interface: &InterfaceDirection, action: Action, stage: Stage) -> HookPoint {
    let link = interface.link;
    if interface.direction == Direction::Egress {
        return egress(&link.name, Direction::Egress, action, stage);
    }
    let tag = Vec::from(stage.source_mac());
    let seen = vec![
        Expr::LoadSourceMac,
        Expr::IsWithin(tag.clone(), Stage::LAST.source_mac().into()),
    ];
    let hook = Hook::Ingress(link.name.clone());
    let mut point = HookPoint::new(hook, stage.0.into(), Direction::Ingress, vec![Expr::Drop])
        .except(link.ethernet.then_some(seen));
    if let Action::Shape(entry) = action {
        // An eBPF data plane may hand the pod its packets under another MAC address than its own.
        point.preparations.push(vec![
            Expr::LoadPacketType,
            Expr::Is(vec![0]),
            Expr::Load(tag.clone()),
            Expr::StoreDestinationMac,
        ]);
        point.statements = [vec![Expr::Load(tag), Expr::StoreSourceMac], forward(entry)].concat();
    }
    point
}

/// The chain that sends a shaper's outgoing packets on. Incoming ones are returned by a tc filter.
pub fn way_back(exit: &CStr, link: i32, stage: Stage) -> Chain {
    Chain {
        name: c_name(format!("back-{}", exit.to_string_lossy())),
        hook: Some((Hook::Ingress(exit.into()), 0)),
        rules: vec![[set_mark(stage.mark()), forward(link)].concat()],
    }
}
