//! Asks whether the API server answers, the emergency stop is on and a controller leads.
//!
//! A watch cannot show the first, since a quiet one and a cut one look alike.

use std::rc::Rc;
use std::time::Duration;

use anyhow::anyhow;
use faultline_api::HALT;
use faultline_client::request;
use k8s_openapi::api::core::v1::ConfigMap;
use tokio::sync::watch::Sender;
use tokio::time::{sleep, timeout};

use crate::dashboard::app::App;
use crate::dashboard::state::{Halt, Outage, Right};
use crate::shared::clock;
use crate::shared::cluster::{call, explain};

const PERIOD: Duration = Duration::from_secs(1);
const MAX_SILENCE: Duration = Duration::from_secs(2);
const LEADER_PERIOD: Duration = Duration::from_secs(5);
/// A user who may not read the Lease is refused each time, which audit logs record.
const UNREADABLE_LEADER_PERIOD: Duration = Duration::from_mins(1);

/// Runs for ever, and signals `restarts` when an outage begins and when it ends.
pub async fn follow_server(app: Rc<App>, restarts: Sender<()>) {
    let state = &app.state;
    loop {
        let before = state.halt.borrow().clone();
        let answer = timeout(MAX_SILENCE, read_halt(&app)).await;
        let answer = answer.unwrap_or_else(|_| Err(anyhow!("no answer came in {MAX_SILENCE:?}")));
        let was_lost = state.outage.borrow().is_some();
        if answer.is_err() != was_lost {
            let outage = answer.as_ref().err().map(|error| Outage {
                since: clock::now(),
                cause: error.to_string(),
            });
            state.outage.replace(outage);
            restarts.send_replace(());
            state.touch();
        }
        // If the user has turned the stop on or off meanwhile, the answer may be older than that.
        let is_latest = *state.halt.borrow() == before;
        if let Some(halt) = answer.ok().filter(|halt| is_latest && *halt != before) {
            state.halt.replace(halt);
            state.touch();
        }
        sleep(PERIOD).await;
    }
}

async fn read_halt(app: &App) -> anyhow::Result<Halt> {
    let right = Right::on_core("get", "configmaps", &app.installation.namespace, HALT);
    if !app.state.settled(|| app.state.may(&right)).await {
        call(app.cluster.client.apiserver_version()).await?;
        return Ok(Halt::Unknown);
    }
    match request(app.installation.api::<ConfigMap>().get_opt(HALT)).await {
        Ok(None) => Ok(Halt::Off),
        Ok(Some(stop)) => Ok(Halt::On {
            reason: stop
                .data
                .unwrap_or_default()
                .remove("reason")
                .unwrap_or_default(),
        }),
        Err(error) if error.refusal() == Some(403) => Ok(Halt::Unknown),
        Err(error) => Err(explain(error)),
    }
}

pub async fn follow_leader(app: Rc<App>) {
    loop {
        let leader = app.installation.leader().await;
        let is_missing = matches!(leader, Ok(None));
        if app.state.has_no_controller.replace(is_missing) != is_missing {
            app.state.touch();
        }
        let is_unreadable = leader.is_err() && app.state.outage.borrow().is_none();
        sleep(if is_unreadable {
            UNREADABLE_LEADER_PERIOD
        } else {
            LEADER_PERIOD
        })
        .await;
    }
}
