//! nftables. Whole tables are described as values, and written in one transaction.

pub mod conditions;
mod expr;
mod intervals;
mod ip_family;
mod query;
mod table;
mod transaction;

pub use self::expr::Expr;
pub use self::ip_family::IpFamily;
pub use self::query::{table_stats, tables};
pub use self::table::{Chain, Family, Hook, LIVE_SET, Set, Table};
pub use self::transaction::{Transaction, create, delete};
