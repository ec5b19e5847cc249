use core::any::Any;
use core::fmt;
use core::ops::Deref;

use super::classifier::TIMED_OUT;
#[cfg(feature = "std")]
use super::name::Name;
use crate::{Ending, Outcome, Report};

/// A call that did not succeed. Its message names the policy, the reason and the cause.
///
/// It implements [`core::error::Error`] for any `E` that is `Debug` and `Display`, so `?` also converts it when
/// `E` is `anyhow::Error` or a boxed error. In exchange, `source` can return only an `E` that is a boxed error or an
/// `io::Error`. To keep the chain of another type, box it with [`map`](Self::map).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Error<E> {
    /// The last attempt's own error.
    Failed(E, CallSummary),
    /// The last attempt timed out, and was dropped.
    TimedOut(CallSummary),
    /// The call was rejected before its first attempt.
    Rejected(CallSummary),
}

impl<E> Error<E> {
    /// The call's ending and the name of its policy.
    pub const fn summary(&self) -> &CallSummary {
        let (Self::Failed(_, summary) | Self::TimedOut(summary) | Self::Rejected(summary)) = self;
        summary
    }

    /// Why the call ended, and after how many attempts.
    pub const fn ending(&self) -> &Ending {
        &self.summary().ending
    }

    /// The last attempt's own error, if it had one.
    pub fn into_inner(self) -> Option<E> {
        if let Self::Failed(error, _) = self { Some(error) } else { None }
    }

    /// Converts the last attempt's own error with `convert`, and keeps the ending.
    pub fn map<U>(self, convert: impl FnOnce(E) -> U) -> Error<U> {
        match self {
            Self::Failed(error, summary) => Error::Failed(convert(error), summary),
            Self::TimedOut(summary) => Error::TimedOut(summary),
            Self::Rejected(summary) => Error::Rejected(summary),
        }
    }

    /// Classifies this error for an outer policy, so that the outer one retries neither a spent failure nor an
    /// unknown outcome. Only a call made outside the outer attempt's scope needs this, as on embassy.
    pub fn classify<R: Into<Report>>(&self, classify: impl FnOnce(&E) -> R) -> Report {
        let report = match self {
            Self::Failed(error, _) => classify(error).into(),
            Self::TimedOut(_) => TIMED_OUT,
            Self::Rejected(_) => Outcome::Transient.into(),
        };
        report.caused_by(self.ending())
    }
}

impl<E: fmt::Display> fmt::Display for Error<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            // With `#`, anyhow writes its chain of causes.
            Self::Failed(error, summary) => {
                summary.write_message("failed", f).and_then(|()| write!(f, ": {error:#}"))
            }
            Self::TimedOut(summary) | Self::Rejected(summary) => summary.fmt(f),
        }
    }
}

impl<E: fmt::Debug + fmt::Display + 'static> core::error::Error for Error<E> {
    fn source(&self) -> Option<&(dyn core::error::Error + 'static)> {
        match self {
            Self::Failed(error, _) => downcast_error(error),
            // Unlike `Error<E>`, this type can be found in a chain of causes without knowing `E`.
            Self::TimedOut(summary) | Self::Rejected(summary) => Some(summary),
        }
    }
}

#[cfg_attr(not(feature = "std"), expect(unused_variables))]
fn downcast_error(error: &dyn Any) -> Option<&(dyn core::error::Error + 'static)> {
    #[cfg(feature = "std")]
    {
        use std::boxed::Box;
        if let Some(boxed) = error.downcast_ref::<Box<dyn core::error::Error + Send + Sync>>() {
            return Some(&**boxed);
        } else if let Some(boxed) = error.downcast_ref::<Box<dyn core::error::Error>>() {
            return Some(&**boxed);
        } else if let Some(error) = error.downcast_ref::<std::io::Error>() {
            return Some(error);
        }
    }
    #[cfg(feature = "reqwest")]
    if let Some(error) = error.downcast_ref::<reqwest::Error>() {
        return Some(error);
    }
    None
}

/// A failed call's [`Ending`], which it dereferences to, and the name of its policy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CallSummary {
    pub(super) ending: Ending,
    #[cfg(feature = "std")]
    pub(super) policy: Name,
}

impl CallSummary {
    /// The policy's `name`, truncated to 39 bytes.
    #[cfg(feature = "std")]
    pub fn policy_name(&self) -> &str {
        self.policy.as_str()
    }

    fn write_message(&self, verb: &str, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        #[cfg(feature = "std")]
        write!(f, "{}: ", self.policy_name())?;
        match self.ending {
            Ending { attempts: 0, reason, .. } => write!(f, "the call was rejected: {}", reason.name()),
            Ending { attempts, reason, .. } => {
                write!(f, "attempt {attempts} {verb}, and the call ended: {}", reason.name())
            }
        }
    }
}

impl Deref for CallSummary {
    type Target = Ending;

    fn deref(&self) -> &Ending {
        &self.ending
    }
}

impl fmt::Display for CallSummary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write_message(if self.timed_out { "timed out" } else { "failed" }, f)
    }
}

impl core::error::Error for CallSummary {}

#[cfg(feature = "defmt")]
impl defmt::Format for CallSummary {
    fn format(&self, f: defmt::Formatter<'_>) {
        defmt::write!(f, "{}", self.ending);
    }
}
