//! One result of `faultline doctor`, and how the results are printed.

use serde::Serialize;

use crate::shared::output::{Page, word};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Level {
    #[serde(rename = "OK")]
    Ok,
    Warning,
    Problem,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub level: Level,
    pub subject: String,
    pub detail: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub fix: String,
}

impl Level {
    pub fn of(self, subject: &str, detail: impl Into<String>, fix: &str) -> Finding {
        Finding {
            level: self,
            subject: subject.into(),
            detail: detail.into(),
            fix: if self == Self::Ok {
                String::new()
            } else {
                fix.into()
            },
        }
    }

    /// This, unless all is well.
    pub fn unless(self, is_well: bool) -> Self {
        if is_well { Self::Ok } else { self }
    }
}

pub fn text(findings: &[Finding]) -> String {
    let mut page = Page::default();
    for Finding {
        level,
        subject,
        detail,
        fix,
    } in findings
    {
        page.row(&[&word(level), subject, detail]);
        if !fix.is_empty() {
            page.row(&["", "", &format!("Fix: {fix}")]);
        }
    }
    page.finish()
}
