//! Reads back which tables exist, and what they have counted.

use std::ffi::CString;
use std::io;

use netlink_bindings::nftables::{ExprOps, Nfgenmsg, Request};

use super::table::{Family, Table, header};
use crate::kernel::netlink::Socket;

/// Lists the namespace's tables in the inet and netdev families, the two that the daemon uses.
pub fn tables(netfilter: &mut Socket) -> io::Result<Vec<(Family, CString)>> {
    netfilter.query(
        &Request::new().op_gettable_dump(&Nfgenmsg::new()),
        |(header, table)| {
            let family = [Family::Inet, Family::Netdev]
                .into_iter()
                .find(|family| *family as u8 == header.nfgen_family)?;
            Some((family, table.get_name().ok()?.to_owned()))
        },
    )
}

/// What the kernel currently has in a table.
#[derive(Default)]
pub struct TableStats {
    pub rules: usize,
    /// Each counter that is above zero, with the name of its chain.
    pub counters: Vec<(CString, u64)>,
}

pub fn table_stats(netfilter: &mut Socket, table: &Table) -> io::Result<TableStats> {
    let mut request = Request::new().op_getrule_dump(&header(table.family));
    request.encode().push_table(&table.name);
    let rules = netfilter.query(&request, |(_, rule)| {
        let counters =
            rule.get_expressions()
                .ok()?
                .get_elem()
                .filter_map(|expr| match expr.get_data() {
                    Ok(ExprOps::Counter(counter)) => counter.get_packets().ok(),
                    _ => None,
                });
        Some((rule.get_chain().ok()?.to_owned(), counters.sum::<u64>()))
    })?;
    Ok(TableStats {
        rules: rules.len(),
        counters: rules
            .into_iter()
            .filter(|(_, packets)| *packets > 0)
            .collect(),
    })
}
