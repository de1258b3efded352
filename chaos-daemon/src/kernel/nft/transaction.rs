//! Writes and deletes tables atomically.

use std::ffi::CStr;
use std::io;
use std::time::Duration;

use netlink_bindings::nftables::{Nfgenmsg, Request, SetFlags, TableFlags};
use netlink_bindings::traits::Pusher;

use super::intervals;
use super::ip_family::IpFamily;
use super::table::{Chain, Family, Hook, LIVE_SET, Set, Table, header};
use crate::kernel::netlink::{Message, Socket, put_attribute};

/// Changes that take effect together or not at all.
#[derive(Default)]
pub struct Transaction(Vec<Message>);

pub fn create(socket: &mut Socket, table: &Table) -> io::Result<()> {
    let mut transaction = Transaction::default();
    transaction.create(table);
    transaction.commit(socket)
}

pub fn delete(socket: &mut Socket, family: Family, name: &CStr) -> io::Result<()> {
    let mut transaction = Transaction::default();
    transaction.delete(family, name);
    transaction.commit(socket)
}

impl Transaction {
    /// Creates the table. Its live set starts empty, so its rules match nothing yet.
    pub fn create(&mut self, table: &Table) {
        const ETHER_TYPE: u32 = 10;
        let mut request = Request::new()
            .set_create()
            .set_excl()
            .op_newtable_do(&header(table.family));
        request
            .encode()
            .push_name(&table.name)
            .push_flags(if table.owned {
                TableFlags::Owner as u32
            } else {
                0
            });
        self.0.push(Message::of(&request));

        self.create_set(table, LIVE_SET, SetFlags::Timeout, (ETHER_TYPE, 2));
        for set in &table.sets {
            self.create_set(table, &set.name, SetFlags::Interval, set.family.key());
            self.fill(table, set);
        }
        // All chains are created before any rule, since a rule may jump to one.
        for chain in &table.chains {
            self.create_chain(table, chain);
        }
        for chain in &table.chains {
            for rule in &chain.rules {
                let mut request = Request::new()
                    .set_create()
                    .set_append()
                    .op_newrule_do(&header(table.family));
                let list = request
                    .encode()
                    .push_table(&table.name)
                    .push_chain(&chain.name)
                    .nested_expressions();
                rule.iter()
                    .fold(list, |list, expr| expr.encode(list))
                    .end_nested();
                self.0.push(Message::of(&request));
            }
        }
    }

    fn create_set(
        &mut self,
        table: &Table,
        name: &CStr,
        flags: SetFlags,
        (key_type, key_length): (u32, u32),
    ) {
        let id = u32::try_from(self.0.len()).unwrap_or(u32::MAX);
        let mut request = Request::new()
            .set_create()
            .op_newset_do(&header(table.family));
        let set = request
            .encode()
            .push_table(&table.name)
            .push_name(name)
            .push_id(id);
        set.push_flags(flags as u32)
            .push_key_type(key_type)
            .push_key_len(key_length);
        self.0.push(Message::of(&request));
    }

    fn fill(&mut self, table: &Table, set: &Set) {
        // The elements are sent in chunks, because a netlink attribute holds at most 64 KiB.
        for bounds in intervals::bounds(set.family, &set.networks).chunks(1000) {
            let mut request = Request::new()
                .set_create()
                .op_newsetelem_do(&header(table.family));
            let mut list = request
                .encode()
                .push_table(&table.name)
                .push_set(&set.name)
                .nested_elements();
            for bound in bounds {
                let element = list
                    .nested_elem()
                    .push_flags(&u32::from(bound.is_end).to_be_bytes());
                list = element
                    .nested_key()
                    .push_value(&bound.key)
                    .end_nested()
                    .end_nested();
            }
            list.end_nested();
            self.0.push(Message::of(&request));
        }
    }

    fn create_chain(&mut self, table: &Table, chain: &Chain) {
        let mut request = Request::new()
            .set_create()
            .op_newchain_do(&header(table.family));
        let attributes = request
            .encode()
            .push_table(&table.name)
            .push_name(&chain.name);
        if let Some((hook, priority)) = &chain.hook {
            let kind = match hook {
                Hook::NatPrerouting | Hook::NatOutput | Hook::NatPostrouting => c"nat",
                Hook::RouteOutput => c"route",
                _ => c"filter",
            };
            let at = attributes
                .push_type(kind)
                .nested_hook()
                .push_priority(*priority);
            match hook {
                Hook::Ingress(device) => at.push_num(0).push_dev(device),
                Hook::Egress(device) => at.push_num(1).push_dev(device),
                Hook::Prerouting | Hook::NatPrerouting => at.push_num(0),
                Hook::Output | Hook::RouteOutput | Hook::NatOutput => at.push_num(3),
                Hook::Postrouting | Hook::NatPostrouting => at.push_num(4),
            };
        } else {
            drop(attributes);
        }
        self.0.push(Message::of(&request));
    }

    pub fn delete(&mut self, family: Family, name: &CStr) {
        let mut request = Request::new().op_deltable_do(&header(family));
        request.encode().push_name(name);
        self.0.push(Message::of(&request));
    }

    /// Fills the table's live set for `time`, after which the kernel empties it by itself.
    pub fn set_live_timeout(&mut self, table: &Table, time: Duration) {
        const ELEMENT_TIMEOUT: u16 = 4;
        let mut flush = Request::new().op_delsetelem_do(&header(table.family));
        flush.encode().push_table(&table.name).push_set(LIVE_SET);
        self.0.push(Message::of(&flush));

        // A timeout under one tick of the slowest kernel clock could round to 0, meaning "never".
        let milliseconds = u64::try_from(time.as_millis()).unwrap_or(u64::MAX);
        if milliseconds < 10 {
            return;
        }
        let mut request = Request::new()
            .set_create()
            .op_newsetelem_do(&header(table.family));
        let mut list = request
            .encode()
            .push_table(&table.name)
            .push_set(LIVE_SET)
            .nested_elements();
        for family in IpFamily::BOTH {
            let mut element = list.nested_elem();
            // The bindings' own method writes the timeout in the wrong byte order.
            put_attribute(
                element.as_vec_mut(),
                ELEMENT_TIMEOUT,
                &milliseconds.to_be_bytes(),
            );
            list = element
                .nested_key()
                .push_value(&family.ether_type())
                .end_nested()
                .end_nested();
        }
        list.end_nested();
        self.0.push(Message::of(&request));
    }

    pub fn commit(mut self, netfilter: &mut Socket) -> io::Result<()> {
        const NFTABLES: u16 = 10;
        let last = self.0.len();
        if last == 0 {
            return Ok(());
        }
        let mut batch = Nfgenmsg::new();
        batch.set_res_id(NFTABLES);
        self.0
            .insert(0, Message::of(&Request::new().op_batch_begin_do(&batch)));
        self.0
            .push(Message::of(&Request::new().op_batch_end_do(&batch)));
        // Before Linux 6.10 the end of a batch is never acknowledged, so the last change is
        // awaited.
        netfilter.exchange(&self.0, last, |_| ())
    }
}
