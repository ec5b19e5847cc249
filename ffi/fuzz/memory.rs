//! The storage that a C caller would own.

use std::cell::Cell;
use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ptr::null_mut;
use std::sync::LazyLock;

use libfuzzer_sys::arbitrary::{Result, Unstructured};
use yanagi_ffi::config::{yanagi_config_parse_abi, yanagi_config_t};
use yanagi_ffi::lock::yanagi_lock_t;
use yanagi_ffi::lru::{claim::yanagi_claim_t, store::yanagi_lru_slot_t, store::yanagi_lru_t};
use yanagi_ffi::policy::attach::*;
use yanagi_ffi::policy::call_types::{yanagi_call_t, yanagi_hedges_t};
use yanagi_ffi::policy::engine::yanagi_policy_t;
use yanagi_ffi::status::yanagi_status_t;

const DOCUMENTS: [&str; 6] = [
    "{}",
    r#"{"preset": "batch", "concurrency": {"max": 2}}"#,
    r#"{"hedge": {"after": "5ms", "max": 4}, "breaker": {"consecutive_failures": 2, "probes": 3}}"#,
    r#"{"concurrency": {"max": 1, "queue": 2}, "rate": {"limit": 2}, "hedge": {"after": "p50"}}"#,
    r#"{"retry": {"max_attempts": "unlimited", "jitter": "decorrelated"}, "budget": {"burst": 1}}"#,
    r#"{"timeout": false, "breaker": false, "budget": false, "rate": {"limit": 1, "per": "45d"}}"#,
];

pub fn get_abi_tag<T>(_: *mut T) -> u32 {
    (size_of::<T>() as u32) << 8 | yanagi_ffi::YANAGI_ABI_VERSION
}

/// An array of zeroed C objects.
pub struct ObjectArray<T>(Vec<MaybeUninit<T>>);

impl<T> ObjectArray<T> {
    fn new(count: usize) -> Self {
        Self((0..count).map(|_| MaybeUninit::zeroed()).collect())
    }

    pub fn as_slice_pointer(&mut self) -> *mut [T] {
        std::ptr::slice_from_raw_parts_mut(self.0.as_mut_ptr().cast(), self.0.len())
    }

    /// Returns a pointer to a random element, or occasionally null.
    pub fn choose_pointer(&mut self, input: &mut Unstructured) -> Result<*mut T> {
        Ok(match input.arbitrary::<u8>()? {
            255 => null_mut(),
            index => self.as_slice_pointer().cast::<T>().wrapping_add(usize::from(index) % self.0.len()),
        })
    }
}

type Attachments =
    (ObjectArray<yanagi_attachments_t>, ObjectArray<yanagi_seat_t>, ObjectArray<yanagi_endpoint_slot_t>);

pub struct CallerMemory {
    pub now: u64,
    pub is_locked: Cell<bool>,
    pub snapshot: Vec<u8>,
    pub configs: ObjectArray<yanagi_config_t>,
    pub policies: ObjectArray<yanagi_policy_t>,
    pub calls: ObjectArray<yanagi_call_t>,
    pub hedges: ObjectArray<yanagi_hedges_t>,
    pub lrus: ObjectArray<yanagi_lru_t>,
    pub slots: [ObjectArray<yanagi_lru_slot_t>; 3],
    pub claims: ObjectArray<yanagi_claim_t>,
    attachments: Vec<Attachments>,
}

impl CallerMemory {
    pub fn new() -> Self {
        static CONFIGS: LazyLock<[MaybeUninit<yanagi_config_t>; 6]> =
            LazyLock::new(|| DOCUMENTS.map(parse_config));
        let parsed = CONFIGS.iter().map(|config| unsafe { std::ptr::read(config) });
        Self {
            now: 0,
            is_locked: Cell::new(false),
            snapshot: Vec::new(),
            configs: ObjectArray(parsed.chain([MaybeUninit::zeroed()]).collect()),
            policies: ObjectArray::new(2),
            calls: ObjectArray::new(5),
            hedges: ObjectArray::new(5),
            lrus: ObjectArray::new(1),
            slots: [1, 3, 6].map(ObjectArray::new),
            claims: ObjectArray::new(3),
            attachments: Vec::new(),
        }
    }

    /// Each array is a separate allocation of its exact size, so that the sanitizer detects out-of-bounds
    /// access.
    pub unsafe fn attach_components(
        &mut self,
        policy: *mut yanagi_policy_t,
        input: &mut Unstructured,
    ) -> Result<yanagi_status_t> {
        let (seat_count, endpoint_count) = (input.int_in_range(0..=4)?, input.int_in_range(0..=3)?);
        let mut owned: Attachments =
            (ObjectArray::new(1), ObjectArray::new(seat_count), ObjectArray::new(endpoint_count));
        let endpoints: [[u16; 3]; 3] = input.arbitrary()?;
        let options = yanagi_attach_options_t {
            size: size_of::<yanagi_attach_options_t>(),
            seats: owned.1.as_slice_pointer().cast(),
            seat_count,
            endpoints: endpoints.as_ptr().cast(),
            endpoint_slots: owned.2.as_slice_pointer().cast(),
            endpoint_count,
        };
        let attachments = owned.0.as_slice_pointer().cast();
        self.attachments.push(owned);
        Ok(yanagi_policy_attach_abi(policy, attachments, &options, get_abi_tag(attachments)))
    }

    pub fn create_lock(&self) -> yanagi_lock_t {
        unsafe extern "C" fn acquire(is_locked: *mut c_void) -> usize {
            assert!(!is_locked.cast::<bool>().replace(true));
            7
        }
        unsafe extern "C" fn release(is_locked: *mut c_void, saved: usize) {
            assert!(is_locked.cast::<bool>().replace(false) && saved == 7);
        }
        yanagi_lock_t {
            acquire: Some(acquire),
            release: Some(release),
            context: self.is_locked.as_ptr().cast(),
        }
    }
}

fn parse_config(json: &str) -> MaybeUninit<yanagi_config_t> {
    let mut config = MaybeUninit::zeroed();
    let pointer = config.as_mut_ptr();
    let status = unsafe {
        yanagi_config_parse_abi(pointer, json.as_ptr().cast(), json.len(), null_mut(), get_abi_tag(pointer))
    };
    assert_eq!(status, yanagi_status_t::YANAGI_OK, "{json}");
    config
}
