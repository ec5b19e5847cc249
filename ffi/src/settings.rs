//! A complete policy document, for programs that need its string settings as well as its config.

use core::ffi::c_char;
use core::fmt::Write;

use yanagi::{Document, Settings};

use crate::config::{to_status_with_error, write_document_error, yanagi_config_t, yanagi_error_t};
use crate::pointer::{Output, TextWriter, borrow_bytes, borrow_c_string};
use crate::status::*;
use crate::storage::{Storage, get_value, init_storage};

/// A policy document including `name` and `http.propagate_to`, which a config omits.
#[repr(C)]
pub struct yanagi_settings_t {
    pub opaque: [u64; 384],
}

/// `Settings` contains `u128` fields, whose alignment C99 cannot express, so it is stored unaligned.
#[repr(C, packed)]
pub(crate) struct UnalignedSettings(core::mem::ManuallyDrop<Settings>);

impl Storage for yanagi_settings_t {
    type Value = UnalignedSettings;
    const TYPE_TAG: u32 = 0xD0D0_D0D0;
}

unsafe fn read_settings(settings: *const yanagi_settings_t) -> Result<Settings> {
    Ok(core::ptr::from_ref(get_value(settings)?).cast::<Settings>().read_unaligned())
}

pub(crate) unsafe fn write_settings(settings: *mut yanagi_settings_t, abi: u32, value: Settings) -> Result {
    init_storage(settings, abi, || UnalignedSettings(core::mem::ManuallyDrop::new(value)))
}

/// Parses a policy document like `yanagi_config_parse`. If `base` is not null, `json` overrides the keys
/// set in `base`. `base` may alias `settings`, and `error` may be null.
///
/// Sharing: exclusive.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn yanagi_settings_parse_abi(
    settings: *mut yanagi_settings_t,
    base: *const yanagi_settings_t,
    json: *const c_char,
    len: usize,
    error: *mut yanagi_error_t,
    abi: u32,
) -> yanagi_status_t {
    to_status_with_error(error, || {
        let mut document = if base.is_null() { Document::new() } else { read_settings(base)?.amend() };
        document
            .read_json(borrow_bytes(json.cast(), len)?)
            .map_err(|config_error| write_document_error(&config_error, error))?;
        write_settings(
            settings,
            abi,
            document.finish().map_err(|config_error| write_document_error(&config_error, error))?,
        )
    })
}

/// Copies the config of `settings` to `config`.
///
/// Sharing: free.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn yanagi_settings_config(
    settings: *const yanagi_settings_t,
    config: *mut yanagi_config_t,
) -> yanagi_status_t {
    to_status(|| {
        Output::new(config)?.set_value(yanagi_config_t::from_config(read_settings(settings)?.config()))
    })
}

/// Writes the document's `name`, NUL-terminated. A `capacity` of 129 fits any name.
///
/// Sharing: free.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn yanagi_settings_name(
    settings: *const yanagi_settings_t,
    name: *mut c_char,
    capacity: usize,
) -> yanagi_status_t {
    to_status(|| {
        TextWriter::new(name, capacity)?
            .write_str(read_settings(settings)?.name())
            .or(Err(YANAGI_ERROR_TOO_SMALL))
    })
}

/// Writes all effective settings to `json` as NUL-terminated JSON.
///
/// Sharing: free.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn yanagi_settings_json(
    settings: *const yanagi_settings_t,
    json: *mut c_char,
    capacity: usize,
) -> yanagi_status_t {
    to_status(|| {
        read_settings(settings)?
            .write_json(&mut TextWriter::new(json, capacity)?)
            .or(Err(YANAGI_ERROR_TOO_SMALL))
    })
}

/// Sets `propagates` if `http.propagate_to` matches `url`, so that requests to it carry the deadline.
///
/// Sharing: free.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn yanagi_settings_propagates_to(
    settings: *const yanagi_settings_t,
    url: *const c_char,
    propagates: *mut bool,
) -> yanagi_status_t {
    to_status(|| {
        let (settings, url) = (read_settings(settings)?, str::from_utf8(borrow_c_string(url)?));
        Output::new(propagates)?.set_value(url.is_ok_and(|url| settings.propagates_to(url)))
    })
}
