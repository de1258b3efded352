//! The styles, scripts and icon, which are part of the binary.

use http::StatusCode;

use super::reply::{self, Reply};
use crate::report::html::COMPONENTS_CSS;

const CSS: &str = "text/css; charset=utf-8";
const SCRIPT: &str = "text/javascript; charset=utf-8";

const STYLES: [&str; 4] = [
    COMPONENTS_CSS,
    include_str!("../assets/frame.css"),
    include_str!("../assets/pages.css"),
    include_str!("../assets/editor.css"),
];

pub fn find(name: &str) -> Option<Reply> {
    let (content_type, body) = match name {
        "style.css" => (CSS, STYLES.concat()),
        "icon.svg" => ("image/svg+xml", include_str!("../assets/icon.svg").into()),
        "actions.js" => (SCRIPT, include_str!("../assets/actions.js").into()),
        "editor.js" => (SCRIPT, include_str!("../assets/editor.js").into()),
        "live.js" => (SCRIPT, include_str!("../assets/live.js").into()),
        "morph.js" => (SCRIPT, include_str!("../assets/morph.js").into()),
        "theme.js" => (SCRIPT, include_str!("../assets/theme.js").into()),
        "times.js" => (SCRIPT, include_str!("../assets/times.js").into()),
        _ => return None,
    };
    Some(reply::whole(StatusCode::OK, content_type, body))
}
