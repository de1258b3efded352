//! `faultline dashboard`, in a real Chromium.
//!
//! Chromium takes much of two cores, so each test that starts it runs alone.

mod access;
mod game_day;
mod outages;

use std::{env, fs};

use serde_json::json;

use crate::harness::{Browser, Object};

/// Checks the page at both widths: it must fit the window, and each control must have a name.
///
/// If `SCREENSHOTS` names a folder, it also saves a picture for each width and theme there.
#[track_caller]
fn inspect(browser: &Browser, name: &str) {
    for width in [400, 1280] {
        browser.resize(width, 800);
        let overflow = browser.evaluate("document.documentElement.scrollWidth - innerWidth");
        assert!(
            overflow.as_i64() <= Some(0),
            "{name} is {overflow} px too wide at {width} px"
        );
        let Ok(folder) = env::var("SCREENSHOTS") else {
            continue;
        };
        fs::create_dir_all(&folder).unwrap();
        for theme in ["dark", "light"] {
            let features = json!({"features": [{"name": "prefers-color-scheme", "value": theme}]});
            browser.call("Emulation.setEmulatedMedia", &features);
            browser.photograph(&format!("{folder}/{name}-{width}-{theme}.png"));
        }
    }
    let unnamed = browser.evaluate(
        "[...document.querySelectorAll('a, button, input, select, textarea')]
            .filter(e => !e.ariaLabel && !(e.labels?.length || e.matches('a, button') && e.textContent))
            .map(e => e.outerHTML)",
    );
    assert_eq!(unnamed, json!([]), "on {name}");
}

/// Returns the selector of the editor's control for a JSON pointer.
fn field(pointer: &str) -> String {
    format!("[id='{pointer}']")
}

struct LiftOnDrop;

impl Drop for LiftOnDrop {
    fn drop(&mut self) {
        Object::new("faultline", "ConfigMap", "faultline-halt").delete();
    }
}
