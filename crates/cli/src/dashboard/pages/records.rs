//! The table of an experiment's pods.

use maud::{Markup, html};

use super::{pager, parts};
use crate::dashboard::state::{Entry, State};
use crate::dashboard::view::Query;
use crate::status::records;

pub fn table(state: &State, entry: &Entry, query: &Query) -> Markup {
    let Some(status) = entry.experiment() else {
        return html! {};
    };
    let mut all = status.records().to_vec();
    for group in &status.experiment.record_groups {
        let pods = state.pods_for(entry, &group.namespace);
        let find = |uid: &str| Some((&*pods.as_deref()?.as_ref()?.get(uid)?.0, ""));
        all.extend(group.records(find));
    }
    let all = records::in_order(&all);
    let (shown, links) = pager::split(&all, &entry.key.url(), query);
    html! {
        @if !all.is_empty() {
            h2 { "Pods " small { (entry.progress) } }
            table.list {
                thead { tr { th { "State" } th { "Pod" } th { "Role" } th { "Node" } th { "Detail" } } }
                tbody {
                    @for record in shown {
                        tr {
                            td { (parts::badge(&records::state(record.phase, record.recovered_count, entry.is_one_shot))) }
                            td { (record.id) }
                            td { (records::role(&record.selector_key)) }
                            td { (record.node) }
                            td { (records::detail(status, record)) }
                        }
                    }
                }
            }
            (links)
        }
    }
}
