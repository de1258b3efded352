//! One tab of a headless Chromium, driven with real mouse and key events over the DevTools protocol.

use std::cell::{Cell, RefCell};
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::{fs, thread};

use k8s_openapi::ByteString;
use serde_json::{Value, json};

use super::sandbox::sandbox_state;
use super::wait::{check, eventually};

/// Chromium speaks the protocol on descriptors 3 and 4. As root it starts only with `--no-sandbox`,
/// and these tests always run as root.
const START: &str = "exec chromium --headless --no-sandbox --disable-gpu --disable-quic --no-first-run \
    --disable-background-networking --disable-component-update --disable-sync --no-proxy-server \
    --remote-debugging-pipe --user-data-dir=\"$HOME\" 3<&0 4>&1 </dev/null >\"$HOME.log\" 2>&1";

pub struct Browser {
    process: Child,
    pipes: RefCell<(ChildStdin, BufReader<ChildStdout>)>,
    session: Option<Value>,
    last_id: Cell<u64>,
    /// Uncaught exceptions, and whatever the content security policy has blocked.
    errors: RefCell<Vec<Value>>,
}

impl Browser {
    pub fn start() -> Self {
        let home = sandbox_state().join(format!("chromium-{:08x}", fastrand::u32(..)));
        let mut command = Command::new("sh");
        command
            .args(["-c", START])
            .env("HOME", home)
            .env("TZ", "America/New_York");
        let mut process = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let pipes = (
            process.stdin.take().unwrap(),
            BufReader::new(process.stdout.take().unwrap()),
        );
        let mut browser = Self {
            process,
            pipes: pipes.into(),
            session: None,
            last_id: Cell::new(0),
            errors: RefCell::default(),
        };
        let target = browser.call("Target.createTarget", &json!({"url": "about:blank"}));
        let mut attached = browser.call(
            "Target.attachToTarget",
            &json!({"targetId": target["targetId"], "flatten": true}),
        );
        browser.session = Some(attached["sessionId"].take());
        browser.call("Runtime.enable", &json!({}));
        browser.call("Log.enable", &json!({}));
        browser.call(
            "Emulation.setFocusEmulationEnabled",
            &json!({"enabled": true}),
        );
        browser.resize(1280, 800);
        browser
    }

    fn try_call(&self, method: &str, params: &Value) -> Result<Value, String> {
        self.last_id.set(self.last_id.get() + 1);
        let mut request = json!({"id": self.last_id.get(), "method": method, "params": params});
        if let Some(session) = &self.session {
            request["sessionId"] = session.clone();
        }
        let (input, output) = &mut *self.pipes.borrow_mut();
        input
            .write_all(format!("{request}\0").as_bytes())
            .map_err(|error| error.to_string())?;
        for message in output.split(0).map_while(Result::ok) {
            let mut message: Value = serde_json::from_slice(&message).unwrap();
            if message["id"] == request["id"] {
                return message
                    .get_mut("result")
                    .map(Value::take)
                    .ok_or_else(|| message.to_string());
            }
            let entry = &message["params"]["entry"];
            if message["method"] == "Runtime.exceptionThrown"
                || (entry["source"] == "security" && entry["level"] == "error")
            {
                self.errors.borrow_mut().push(message);
            }
        }
        Err("Chromium has exited".into())
    }

    #[track_caller]
    pub fn call(&self, method: &str, params: &Value) -> Value {
        self.try_call(method, params).unwrap()
    }

    /// It fails while the tab is between two pages, and if the expression throws.
    fn try_evaluate(&self, expression: &str) -> Result<Value, String> {
        let params = json!({"expression": expression, "returnByValue": true, "awaitPromise": true});
        let mut answer = self.try_call("Runtime.evaluate", &params)?;
        match answer.get("exceptionDetails") {
            Some(details) => Err(details["exception"]["description"].to_string()),
            None => Ok(answer["result"]["value"].take()),
        }
    }

    #[track_caller]
    pub fn evaluate(&self, expression: &str) -> Value {
        self.try_evaluate(expression).unwrap()
    }

    #[track_caller]
    pub fn wait(&self, condition: &str) {
        eventually(condition, || {
            check(
                self.try_evaluate(&format!("Promise.resolve({condition}).then(Boolean)"))?,
                |holds| *holds == true,
            )
        });
    }

    pub fn resize(&self, width: u64, height: u64) {
        let metrics =
            json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.call("Emulation.setDeviceMetricsOverride", &metrics);
    }

    #[track_caller]
    pub fn open(&self, url: &str) {
        self.call("Page.navigate", &json!({"url": url}));
        self.wait("document.readyState == 'complete'");
    }

    /// Waits until the element is shown and has this text.
    #[track_caller]
    pub fn sees(&self, selector: &str, text: &str) {
        let read = format!(
            "(e => e.checkVisibility() ? e.value || e.textContent : null)({})",
            find(selector)
        );
        eventually(&format!("{text:?} in {selector}"), || {
            check(self.try_evaluate(&read)?, |found| {
                found.as_str().is_some_and(|found| found.contains(text))
            })
        });
    }

    #[track_caller]
    pub fn has(&self, selector: &str) -> bool {
        self.evaluate(&format!("{}?.checkVisibility() ?? false", find(selector))) == true
    }

    /// Clicks with the mouse, once the page is idle and nothing covers the element.
    ///
    /// A live update can move the element after it was located. That click is voided and repeated.
    #[track_caller]
    pub fn click(&self, selector: &str) {
        let aim = format!(
            "(e => {{
                e.scrollIntoView({{block: 'center'}});
                const box = e.getClientRects()[0], x = box.x + box.width / 2, y = box.y + box.height / 2;
                const isIdle = document.readyState == 'complete' && !document.querySelector('[aria-busy]');
                if (!isIdle || e.disabled || !e.contains(document.elementFromPoint(x, y))) return null;
                addEventListener('click', click => {{
                    window.hasMissed = !e.contains(click.target);
                    if (hasMissed) click.preventDefault(), click.stopPropagation();
                }}, {{capture: true, once: true}});
                return [x, y];
            }})({})",
            find(selector)
        );
        eventually(&format!("a click on {selector}"), || {
            let point = check(self.try_evaluate(&aim)?, Value::is_array)?;
            for kind in ["mousePressed", "mouseReleased"] {
                let event = json!({"type": kind, "x": point[0], "y": point[1], "button": "left", "clickCount": 1});
                self.call("Input.dispatchMouseEvent", &event);
            }
            // A click that has led to another page has not missed.
            check(self.try_evaluate("window.hasMissed"), |has_missed| {
                *has_missed != Ok(true.into())
            })
            .map(drop)
        });
    }

    /// Replaces a field's text, one key at a time and faster than the server answers.
    #[track_caller]
    pub fn fill(&self, selector: &str, text: &str) {
        self.click(selector);
        self.evaluate("document.activeElement.select()");
        for character in text.chars() {
            self.call("Input.insertText", &json!({"text": character}));
        }
    }

    /// Chooses an option by typing its text, as a user of the keyboard does.
    #[track_caller]
    pub fn choose(&self, selector: &str, option: &str) {
        self.wait(&format!(
            "[...{}.options].some(o => o.text == {})",
            find(selector),
            json!(option)
        ));
        self.evaluate(&format!("{}.focus()", find(selector)));
        for character in option.chars() {
            self.call(
                "Input.dispatchKeyEvent",
                &json!({"type": "char", "text": character}),
            );
        }
    }

    pub fn press_enter(&self) {
        for (kind, text) in [("keyDown", "\r"), ("keyUp", "")] {
            self.call(
                "Input.dispatchKeyEvent",
                &json!({"type": kind, "key": "Enter", "windowsVirtualKeyCode": 13, "text": text}),
            );
        }
    }

    /// Saves a picture of the whole page.
    pub fn photograph(&self, path: &str) {
        let size =
            self.evaluate("[innerWidth, innerHeight, document.documentElement.scrollHeight]");
        let [width, height, full] = [0, 1, 2].map(|index| size[index].as_u64().unwrap());
        self.resize(width, full);
        self.evaluate(
            "new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))",
        );
        let mut picture = self.call("Page.captureScreenshot", &json!({}));
        fs::write(
            path,
            serde_json::from_value::<ByteString>(picture["data"].take())
                .unwrap()
                .0,
        )
        .unwrap();
        self.resize(width, height);
    }
}

fn find(selector: &str) -> String {
    format!("document.querySelector({})", json!(selector))
}

impl Drop for Browser {
    fn drop(&mut self) {
        let page = self.try_evaluate("location.href + '\\n' + document.body.innerText");
        self.session = None;
        _ = self.try_call("Browser.close", &json!({}));
        _ = self.process.wait();
        if thread::panicking() {
            eprintln!(
                "The browser showed {page:?}, with the errors {:?}",
                self.errors
            );
        } else {
            assert_eq!(self.errors.take(), [Value::Null; 0]);
        }
    }
}
