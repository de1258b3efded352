//! The HTTP server: it accepts connections, and routes the requests that the guard admits.

mod assets;
mod events;
mod guard;
mod reply;

use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use http::{Method, Request, StatusCode};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use serde::de::DeserializeOwned;
use serde_json::json;
use tokio::net::TcpListener;
use tokio::task::spawn_local;

use self::guard::Admission;
pub use self::guard::Guard;
use self::reply::Reply;
use super::app::App;
use super::view::{Key, Query, View};
use super::{actions, editor, pages};

/// It is more than the API server takes.
const MAX_BODY_MEBIBYTES: usize = 4;

pub async fn serve(listener: TcpListener, app: Rc<App>, guard: Guard) -> anyhow::Result<()> {
    let guard = Rc::new(guard);
    loop {
        // A lack of descriptors passes as connections close.
        let Ok((socket, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        _ = socket.set_nodelay(true);
        let app = app.clone();
        let guard = guard.clone();
        spawn_local(async move {
            let service = service_fn(async |request| {
                Ok::<_, Infallible>(answer(&app, &guard, request).await)
            });
            let mut builder = http1::Builder::new();
            // The timer ends a connection that sends no request.
            _ = builder
                .timer(TokioTimer::new())
                .serve_connection(TokioIo::new(socket), service)
                .await;
        });
    }
}

async fn answer(app: &Rc<App>, guard: &Guard, request: Request<Incoming>) -> Reply {
    let (head, body) = request.into_parts();
    let path = match guard.admit(&head) {
        Admission::Path(path) => path,
        Admission::Launch => return reply::redirect(&guard.base()),
        Admission::Refused(why) => return reply::text(StatusCode::FORBIDDEN, why),
    };
    let query = Query::parse(head.uri.query().unwrap_or_default());
    let result = match head.method {
        Method::GET => get(app, &guard.base(), path, query).await,
        Method::POST => post(app, path, body).await,
        _ => return reply::text(StatusCode::METHOD_NOT_ALLOWED, "use GET or POST"),
    };
    result.unwrap_or_else(|error| {
        reply::text(StatusCode::UNPROCESSABLE_ENTITY, &format!("{error:#}"))
    })
}

async fn get(app: &Rc<App>, base: &str, path: &str, query: Query) -> anyhow::Result<Reply> {
    if let Some(asset) = path.strip_prefix("assets/").and_then(assets::find) {
        return Ok(asset);
    }
    if let Some(page) = path.strip_prefix("events/") {
        return Ok(events::stream(app.clone(), page.into(), query));
    }
    if let Some(key) = path.strip_prefix("report/").and_then(Key::parse) {
        let report = pages::report(&app.state, &key)?;
        return Ok(reply::download(&format!("{}.html", key.name), report));
    }
    let view = View::parse(path);
    let status = if view.is_some() {
        StatusCode::OK
    } else {
        StatusCode::NOT_FOUND
    };
    let page = match view {
        Some(View::Live(view)) => {
            app.state
                .settled(|| pages::live(&app.state, &view, &query))
                .await
        }
        Some(View::New) => editor::page(app, &query).await,
        Some(View::Health) => pages::health(app).await,
        Some(View::Confirm(question)) => pages::confirm(app, &question).await,
        None => pages::not_found(),
    };
    let top = app.state.settled(|| pages::top(&app.state, path)).await;
    Ok(reply::page(
        status,
        pages::document(base, &query.url(path), &top, &page),
    ))
}

async fn post(app: &Rc<App>, path: &str, body: Incoming) -> anyhow::Result<Reply> {
    if path == "edit" {
        return Ok(reply::json(&editor::edit(app, read(body).await?).await?));
    }
    let next = actions::perform(app, path, read(body).await?).await?;
    Ok(reply::json(&json!({"next": next})))
}

async fn read<T: DeserializeOwned>(body: Incoming) -> anyhow::Result<T> {
    let body = Limited::new(body, MAX_BODY_MEBIBYTES << 20).collect().await;
    let body =
        body.map_err(|_| anyhow!("the request is cut off, or over {MAX_BODY_MEBIBYTES} MiB"))?;
    serde_json::from_slice(&body.to_bytes()).context("cannot read the request")
}
