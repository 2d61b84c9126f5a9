//! The console's files, which are part of the binary. They hold no data, so they need no login.

use axum::http::{Uri, header};
use axum::response::{IntoResponse, Response};

use super::refusal::not_found;

macro_rules! files {
    ($($name:literal)*) => { &[$(($name, include_str!(concat!("../../console/", $name)))),*] };
}

const FILES: &[(&str, &str)] = files! {
    "api.js" "chart.js" "dom.js" "format.js" "forms.js" "icon.svg" "index.html" "main.js"
    "pages/changes.js" "pages/cursor.js" "pages/group.js" "pages/groups.js" "pages/login.js"
    "pages/overview.js" "pages/partitions.js" "pages/placement.js" "pages/ranges.js"
    "pages/record.js" "pages/records.js" "pages/send.js" "pages/topic-form.js" "pages/topic.js"
    "pages/topics.js" "parts.js" "poll.js" "rate.js" "style/base.css" "style/controls.css"
    "style/data.css" "units.js"
};

pub(super) async fn file(uri: Uri) -> Response {
    let name = uri.path().strip_prefix("/console/").unwrap_or("index.html");
    let Some((_, text)) = FILES.iter().find(|(known, _)| *known == name) else {
        return not_found().into_response();
    };
    let kind = match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    ([(header::CONTENT_TYPE, kind)], *text).into_response()
}
