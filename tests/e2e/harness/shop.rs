//! A small application: a web tier with a pool of connections, in front of a real Redis.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};
use std::thread;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::oneshot;

use super::manifest::{merged, named, pod_spec};
use super::namespace::Namespace;
use super::pod::Pod;
use super::sandbox::{run, sandbox_state};
use super::wait::{check, eventually};
use super::web;

/// How long Redis takes to come back after its container has restarted.
const START_SECONDS: u32 = 3;

/// A folder with Redis and its libraries, which the pods mount, since the sandbox has no image of it.
static REDIS_ROOT: LazyLock<String> = LazyLock::new(|| {
    let root = sandbox_state()
        .join(format!("redis-{}", std::process::id()))
        .display()
        .to_string();
    let tools = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/tools");
    let script = r#". "$1" && copy_program "$(command -v redis-server)" "$2" redis-server"#;
    run("bash", &["-c", script, "bash", tools, &root], "").unwrap();
    root
});

struct Pool {
    redis: SocketAddr,
    idle: Mutex<Vec<BufReader<TcpStream>>>,
    succeeded: AtomicU64,
    failed: AtomicU64,
}

impl Pool {
    /// Sends one command on an idle connection, or on a new one. A connection that fails is dropped.
    fn increment(&self, timeout: Duration) -> io::Result<()> {
        let idle = self.idle.lock().pop();
        let mut connection = idle.map_or_else(
            || TcpStream::connect_timeout(&self.redis, timeout).map(BufReader::new),
            Ok,
        )?;
        connection.get_ref().set_read_timeout(Some(timeout))?;
        connection.get_mut().write_all(b"INCR hits\r\n")?;
        let mut reply = String::new();
        connection.read_line(&mut reply)?;
        if !reply.starts_with(':') {
            return Err(io::Error::other(reply));
        }
        self.idle.lock().push(connection);
        Ok(())
    }
}

async fn respond(pool: Arc<Pool>, timeout: Duration) -> StatusCode {
    let work = move || {
        let (count, status) = match pool.increment(timeout) {
            Ok(()) => (&pool.succeeded, StatusCode::OK),
            Err(_) => (&pool.failed, StatusCode::INTERNAL_SERVER_ERROR),
        };
        count.fetch_add(1, Ordering::Relaxed);
        status
    };
    tokio::task::spawn_blocking(work).await.unwrap()
}

async fn metrics(State(pool): State<Arc<Pool>>) -> String {
    let line = |(code, count): (u16, &AtomicU64)| {
        format!(
            "shop_requests_total{{code=\"{code}\"}} {}\n",
            count.load(Ordering::Relaxed)
        )
    };
    [(200, &pool.succeeded), (500, &pool.failed)]
        .map(line)
        .concat()
}

/// The pods `web` and `redis`. `/api` gives up on Redis after 0.7 s, and `/patient` after a minute.
pub struct Shop {
    pub web: Pod,
    pub redis: Pod,
    /// Dropping this stops the web tier.
    _running: oneshot::Sender<()>,
}

impl Shop {
    pub fn start(namespace: &Namespace) -> Self {
        let script = format!(
            "sleep {START_SECONDS}; exec chroot /redis /redis-server --protected-mode no --save ''"
        );
        let container = json!({"command": ["sh", "-c", script], "volumeMounts": [{"name": "redis", "mountPath": "/redis", "readOnly": true}]});
        let spec = json!({
            "containers": [merged(pod_spec()["containers"][0].take(), container)],
            "volumes": [{"name": "redis", "hostPath": {"path": *REDIS_ROOT}}],
        });
        let [web, redis] = namespace.custom_pods([("web", 1, json!({})), ("redis", 2, spec)]);
        let pool = Pool {
            redis: (redis.ips[0], 6379).into(),
            idle: Mutex::default(),
            succeeded: 0.into(),
            failed: 0.into(),
        };
        let routes = Router::new()
            .route(
                "/api",
                get(async |State(pool)| respond(pool, Duration::from_millis(700)).await),
            )
            .route(
                "/patient",
                get(async |State(pool)| respond(pool, Duration::from_mins(1)).await),
            )
            .route("/metrics", get(metrics))
            .with_state(Arc::new(pool));
        let (running, stopped) = oneshot::channel();
        let serve = async {
            let listener = tokio::net::TcpListener::bind(("::", web::PORT))
                .await
                .unwrap();
            tokio::spawn(axum::serve(listener, routes).into_future());
            _ = stopped.await;
        };
        // The runtime's threads inherit the pod's network, so the pool connects from there.
        let runtime = || {
            tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()
                .unwrap()
        };
        web.in_netns(|| thread::spawn(move || runtime().block_on(serve)));
        let shop = Self {
            web,
            redis,
            _running: running,
        };
        eventually("the shop to work", || check(shop.works(), |works| *works));
        shop
    }

    /// Sends a request from outside Faultline.
    pub fn works(&self) -> bool {
        web::curl(&self.web, &web::url(&self.web, 0, "/api"), &[])
            .is_ok_and(|reply| reply.code == 200)
    }

    /// Returns a check named `shop` with the default interval and thresholds, and then `change`.
    pub fn check(&self, path: &str, change: Value) -> Value {
        let http = json!({"url": web::url(&self.web, 0, path), "criteria": {"statusCode": "200"}});
        merged(json!({"name": "shop", "http": http}), change)
    }
}

/// Returns the spec of a NetworkChaos that cuts the web tier off from Redis.
pub fn cut(more: Value) -> Value {
    merged(
        merged(
            named(&["web"]),
            json!({"action": "partition", "target": named(&["redis"])}),
        ),
        more,
    )
}
