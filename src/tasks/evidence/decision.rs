//! A choice about a model, with its reason.

use std::fmt;

use crate::tasks::error::TaskError;

/// One choice about how a model is read. Displays as one line.
#[derive(Debug, Clone, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Decision {
    /// What was to be decided: `family`, `size`, `range`, `fit`, `scores` or `labels`.
    pub subject: &'static str,
    /// What was chosen, or `None` if the model is refused over this.
    pub choice: Option<String>,
    /// What in the file or the settings decided it, or else why the model is refused.
    pub evidence: String,
}

impl Decision {
    pub(crate) fn made(subject: &'static str, choice: impl ToString, evidence: &str) -> Decision {
        Decision {
            subject,
            choice: Some(choice.to_string()),
            evidence: evidence.to_owned(),
        }
    }

    pub(crate) fn refused(subject: &'static str, error: &TaskError) -> Decision {
        Decision {
            subject,
            choice: None,
            evidence: error.to_string(),
        }
    }
}

impl fmt::Display for Decision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.choice {
            Some(choice) => write!(f, "{}: {choice} ({})", self.subject, self.evidence),
            None => write!(f, "{}: refused, since {}", self.subject, self.evidence),
        }
    }
}

/// A value, and what decided it.
#[derive(Debug, Clone, PartialEq)]
pub struct Decided<T> {
    pub value: T,
    pub evidence: String,
}

impl<T> Decided<T> {
    pub fn new(value: T, evidence: impl Into<String>) -> Decided<T> {
        Decided {
            value,
            evidence: evidence.into(),
        }
    }

    pub fn given(value: T) -> Decided<T> {
        Decided::new(value, "from the settings")
    }
}
