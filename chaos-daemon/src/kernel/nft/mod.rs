//! nftables. Whole tables are described as values, and written in one transaction.

mod expr;
mod intervals;
mod ip_family;
mod query;
mod table;
mod transaction;

pub use self::{
    expr::Expr,
    ip_family::IpFamily,
    query::{table_stats, tables},
    table::{Chain, Family, Hook, LIVE_SET, Set, Table},
    transaction::{Transaction, create, delete},
};
