//! One result of `faultline doctor`, and how the results are printed.

use serde::Serialize;

use crate::shared::output::{Table, enum_name};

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

    /// Returns `Ok` if the check passed, and this level if it did not.
    pub fn unless(self, is_ok: bool) -> Self {
        if is_ok { Self::Ok } else { self }
    }
}

pub fn text(findings: &[Finding]) -> String {
    let mut table = Table::default();
    for Finding {
        level,
        subject,
        detail,
        fix,
    } in findings
    {
        table.row(&[&enum_name(level), subject, detail]);
        if !fix.is_empty() {
            table.row(&["", "", &format!("Fix: {fix}")]);
        }
    }
    table.finish()
}
