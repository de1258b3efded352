//! `faultline dashboard` serves pages to the user's own browser, with the user's own rights.
//!
//! `sync` keeps `state` up to date with the cluster. `pages` and `editor` render from that state,
//! and `server` sends the result, again whenever it changes. Only `actions` writes to the cluster.
//!
//! Everything runs on one thread, so the state needs no locks.

mod actions;
mod app;
mod editor;
mod pages;
mod server;
mod state;
mod sync;
mod view;

use std::net::Ipv4Addr;
use std::process::Stdio;
use std::rc::Rc;

use anyhow::Context;
use tokio::net::TcpListener;
use tokio::process::Command;
use tokio::task::{LocalSet, spawn_local};

use self::app::App;
use self::server::Guard;
use crate::shared::cluster::Flags;
use crate::shared::output;

const OPENER: &str = if cfg!(target_os = "macos") {
    "open"
} else {
    "xdg-open"
};

#[derive(clap::Args)]
#[command(
    after_help = "It shows every namespace if you may see them all, and else the context's. \
    --namespace chooses one. Experiments go on when it exits."
)]
pub struct Options {
    /// Only print the URL, and open no browser
    #[arg(long)]
    no_open: bool,
    /// The port to listen on, at 127.0.0.1. The default is any free one
    #[arg(long)]
    port: Option<u16>,
    /// Change nothing in the cluster, whatever your rights
    #[arg(long)]
    read_only: bool,
}

pub async fn run(options: &Options, flags: &Flags) -> anyhow::Result<()> {
    let port = options.port.unwrap_or(0);
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))
        .await
        .with_context(|| format!("cannot listen on port {port}: choose another with --port"))?;
    let origin = format!("http://{}", listener.local_addr()?);
    let app = Rc::new(App::connect(flags, options.read_only).await?);
    let guard = Guard::new()?;
    let serve = async {
        sync::start(&app);
        output::print(&format!("{origin}{}\n", guard.base()))?;
        output::note(
            "Whoever has this URL on this machine acts with your rights. Ctrl-C stops the dashboard.",
        );
        if !options.no_open {
            spawn_local(open_browser(format!("{origin}{}", guard.launch_path())));
        }
        server::serve(listener, app, guard).await
    };
    LocalSet::new().run_until(serve).await
}

async fn open_browser(url: String) {
    let mut command = Command::new(OPENER);
    command
        .arg(url)
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    // In a group of its own, a browser that this starts is spared by Ctrl-C.
    if !command
        .process_group(0)
        .status()
        .await
        .is_ok_and(|status| status.success())
    {
        output::note(&format!(
            "{OPENER} could not open a browser: open the URL yourself."
        ));
    }
}
