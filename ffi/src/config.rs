//! The effective settings of a policy.

use core::borrow::Borrow;
use core::ffi::{c_char, c_void};
use core::fmt::Write;
use core::ptr::NonNull;

use yanagi::{Config, ConfigError};

use crate::pointer::{Output, TextWriter, borrow_bytes, deref_input};
use crate::status::*;
use crate::storage::{cast_storage, check_abi};

/// The buffer size for a fingerprint: 16 hex digits and the NUL terminator.
pub const YANAGI_FINGERPRINT_SIZE: usize = 17;

/// A policy's settings. Parse one at run time, or generate a constant for flash with `yanagi-embed`.
///
/// Policies, breakers and budgets keep a pointer to their config, so it must outlive them, unchanged.
#[repr(C)]
pub struct yanagi_config_t {
    pub stamp: u32,
    pub opaque: [u32; 71],
}

/// Describes why a policy document is invalid.
#[repr(C)]
pub struct yanagi_error_t {
    /// The position of a JSON syntax error, counted from 1. Zero for any other error.
    pub line: u32,
    pub column: u32,
    /// The NUL-terminated error message, identical in every language.
    pub message: [c_char; 376],
}

const _: () =
    assert!(size_of::<yanagi_config_t>() == 4 + size_of::<Config>(), "`opaque` must hold exactly a config");

impl yanagi_config_t {
    pub(crate) const fn from_config(config: &Config) -> Self {
        let mut opaque = [0; 71];
        unsafe { cast_storage::<_, Config>(&raw mut opaque).write(*config) };
        Self { stamp: Config::STAMP, opaque }
    }
}

/// Copies `source` directly to `config`, which must not be null, so that no temporary takes stack space.
unsafe fn write_config(config: *mut yanagi_config_t, source: &Config) -> Result {
    cast_storage::<_, Config>(&raw mut (*config).opaque).copy_from_nonoverlapping(source, 1);
    (*config).stamp = Config::STAMP;
    Ok(())
}

/// A pointer to a config that the C caller keeps alive.
#[derive(Clone, Copy)]
pub(crate) struct ConfigRef(NonNull<Config>);

impl ConfigRef {
    pub(crate) unsafe fn new(config: *const yanagi_config_t) -> Result<Self> {
        match *deref_input(config.cast::<u32>())? {
            Config::STAMP => {
                Ok(Self(NonNull::new_unchecked(cast_storage((&raw const (*config).opaque).cast_mut()))))
            }
            other if other >> 16 == Config::STAMP >> 16 => Err(YANAGI_ERROR_MISMATCH),
            _ => Err(YANAGI_ERROR_UNINITIALIZED),
        }
    }

    #[inline(always)]
    pub(crate) fn as_config(&self) -> &Config {
        unsafe { self.0.as_ref() }
    }
}

impl Borrow<Config> for ConfigRef {
    #[inline(always)]
    fn borrow(&self) -> &Config {
        self.as_config()
    }
}

/// Fills in `error`, unless it is null.
pub(crate) unsafe fn write_error(
    error: *mut yanagi_error_t,
    position: Option<(u32, u32)>,
    write: impl FnOnce(&mut dyn Write) -> core::fmt::Result,
) {
    let Some(error) = error.as_mut() else { return };
    (error.line, error.column) = position.unwrap_or_default();
    if let Ok(mut text) = TextWriter::new(error.message.as_mut_ptr(), error.message.len()) {
        // A write error only means that the message was truncated.
        let _ = write(&mut text);
    }
}

pub(crate) unsafe fn write_document_error(
    config_error: &ConfigError,
    error: *mut yanagi_error_t,
) -> yanagi_status_t {
    write_error(error, config_error.position(), |text| config_error.write(text));
    YANAGI_ERROR_DOCUMENT
}

/// Like [`to_status`], but also writes a message to `error` for every failure.
pub(crate) unsafe fn to_status_with_error(
    error: *mut yanagi_error_t,
    body: impl FnOnce() -> Result,
) -> yanagi_status_t {
    let status = to_status(body);
    if !matches!(status, YANAGI_OK | YANAGI_ERROR_DOCUMENT | YANAGI_ERROR_FILE) {
        write_error(error, None, |text| text.write_str(MESSAGES.get(status as usize).unwrap_or(&"")));
    }
    status
}

/// Returns the config of the default policy, `{}`.
///
/// Sharing: free.
#[unsafe(no_mangle)]
pub extern "C" fn yanagi_config_default() -> *const yanagi_config_t {
    static DEFAULT: yanagi_config_t = yanagi_config_t::from_config(&Config::DEFAULT);
    &DEFAULT
}

/// Parses a policy document from `len` bytes of UTF-8 JSON, at most 64 KiB. `error` may be null.
///
/// Sharing: exclusive.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn yanagi_config_parse_abi(
    config: *mut yanagi_config_t,
    json: *const c_char,
    len: usize,
    error: *mut yanagi_error_t,
    abi: u32,
) -> yanagi_status_t {
    to_status_with_error(error, || {
        check_abi(config, abi)?;
        match &Config::from_json(borrow_bytes(json.cast(), len)?) {
            Ok(parsed) => write_config(config, parsed),
            Err(config_error) => Err(write_document_error(config_error, error)),
        }
    })
}

/// Reads a config from the `len` bytes that `yanagi check --encode` wrote. It needs no JSON parser, and ignores
/// padding after the encoded config. On error, `config` is unchanged.
///
/// Sharing: exclusive.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn yanagi_config_decode_abi(
    config: *mut yanagi_config_t,
    encoded: *const c_void,
    len: usize,
    abi: u32,
) -> yanagi_status_t {
    to_status(|| {
        check_abi(config, abi)?;
        let mut decoded = Config::DEFAULT;
        decoded.apply_encoded(borrow_bytes(encoded, len)?)?;
        write_config(config, &decoded)
    })
}

/// Writes a digest of the settings, identical in every language, to a buffer of `YANAGI_FINGERPRINT_SIZE`
/// chars.
///
/// Sharing: free.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn yanagi_config_fingerprint(
    config: *const yanagi_config_t,
    fingerprint: *mut c_char,
) -> yanagi_status_t {
    to_status(|| {
        let digits = ConfigRef::new(config)?.as_config().fingerprint().hex();
        Output::new(fingerprint.cast())?.set_value(digits)?;
        Output::new(fingerprint.add(digits.len()))?.set_value(0)
    })
}

/// Sets `needs` if `config` has a limit that only a policy with attachments can enforce.
///
/// Sharing: free.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn yanagi_config_needs_attachments(
    config: *const yanagi_config_t,
    needs: *mut bool,
) -> yanagi_status_t {
    to_status(|| Output::new(needs)?.set_value(ConfigRef::new(config)?.as_config().needs_attachments()))
}
