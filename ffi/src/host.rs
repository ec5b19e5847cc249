//! Clock, entropy and file access on hosts with an operating system.

use std::ffi::{OsStr, c_char};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use yanagi::{ConfigError, Settings};

use crate::config::{
    to_status_with_error, write_document_error, write_error, yanagi_config_t, yanagi_error_t,
};
use crate::pointer::{Output, borrow_c_string};
use crate::settings::{self, yanagi_settings_t};
use crate::status::*;
use crate::storage::check_abi;

/// Returns the monotonic clock in milliseconds.
///
/// Sharing: free.
#[unsafe(no_mangle)]
pub extern "C" fn yanagi_host_now() -> u64 {
    yanagi::host::now_ms()
}

/// Returns a random seed that differs on every call and in every process, including forked ones.
///
/// Sharing: free, but not from a signal handler.
#[unsafe(no_mangle)]
pub extern "C" fn yanagi_host_seed() -> u64 {
    yanagi::host::generate_seed()
}

/// Writes `YANAGI_SECRET_SIZE` random bytes to `secret`, for `yanagi_lru_init`.
///
/// Sharing: free, but not from a signal handler.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn yanagi_host_secret(secret: *mut u8) -> yanagi_status_t {
    to_status(|| Output::new(secret.cast())?.set_value(yanagi::host::secret()))
}

/// Loads a config from the policy file at `path`. `error` may be null.
///
/// Sharing: exclusive, and not from a signal handler.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn yanagi_config_load_abi(
    config: *mut yanagi_config_t,
    path: *const c_char,
    error: *mut yanagi_error_t,
    abi: u32,
) -> yanagi_status_t {
    to_status_with_error(error, || {
        check_abi(config, abi)?;
        Output::new(config)?.set_value(yanagi_config_t::from_config(load_settings(path, error)?.config()))
    })
}

/// Loads the policy file at `path`, including `name` and `http.propagate_to`. `error` may be null.
///
/// Sharing: exclusive, and not from a signal handler.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn yanagi_settings_load_abi(
    settings: *mut yanagi_settings_t,
    path: *const c_char,
    error: *mut yanagi_error_t,
    abi: u32,
) -> yanagi_status_t {
    to_status_with_error(error, || settings::write_settings(settings, abi, load_settings(path, error)?))
}

unsafe fn load_settings(path: *const c_char, error: *mut yanagi_error_t) -> Result<Settings> {
    let path = Path::new(OsStr::from_bytes(borrow_c_string(path)?));
    Settings::load(path).map_err(|cause| match cause.downcast::<ConfigError>() {
        Ok(cause) => write_document_error(&cause, error),
        Err(cause) => {
            write_error(error, None, |text| write!(text, "{cause}"));
            YANAGI_ERROR_FILE
        }
    })
}
