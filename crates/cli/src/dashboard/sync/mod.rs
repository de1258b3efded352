//! The tasks that keep the state up to date with the cluster.

mod foreign_faults;
mod heartbeat;
mod lookups;
mod watch;

use std::rc::Rc;

use faultline_api::catalog;
use tokio::task::spawn_local;

use super::app::App;
use super::state::Feed;

pub fn start(app: &Rc<App>) {
    let restarts = tokio::sync::watch::Sender::new(());
    for kind in catalog::names().filter(|kind| app.cluster.has_kind(kind)) {
        app.state
            .cache
            .borrow_mut()
            .feeds
            .insert(kind, Feed::Loading);
        spawn_local(watch::follow(app.clone(), kind, restarts.subscribe()));
    }
    spawn_local(heartbeat::follow_server(app.clone(), restarts));
    spawn_local(heartbeat::follow_leader(app.clone()));
    spawn_local(lookups::serve(app.clone()));
    if app.state.scope.is_some() {
        spawn_local(foreign_faults::follow(app.clone()));
    }
}
