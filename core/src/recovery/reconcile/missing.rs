use std::io::{self, Read, Seek, Write};
use std::vec::Vec;

use super::external_sort::{ExternalSorter, Merge};

/// The maximum length of an id, in bytes.
pub const MAX_ID_LEN: usize = 4096;
/// The size of the in-buffer_size sort buffer, in bytes.
const SORT_BUFFER_SIZE: usize = 8 << 20;
// An id's entries sort by these tags, so its first entry shows whether any successor has it.
const HANDLED: u8 = 0;
const RECORDED: u8 = 1;

/// Returns the ids that were `recorded` earlier than `before` and are in none of `successors`.
///
/// Later ids are excluded because they may still be in flight.
///
/// ```
/// let ingress = [("t3", 10), ("t1", 11), ("t2", 12), ("t4", 99)];
/// let (matching, egress) = (["t1"], ["t3"]);
/// let scratch = std::io::Cursor::new(Vec::new());
/// let missing = yanagi::reconcile::reconcile(ingress, [matching, egress], 50, scratch)?;
/// assert_eq!(missing.collect::<Result<Vec<_>, _>>()?, [b"t2"]);
/// # Ok::<(), std::io::Error>(())
/// ```
pub fn reconcile<S: Read + Write + Seek, Time: PartialOrd>(
    recorded: impl IntoIterator<Item = (impl AsRef<[u8]>, Time)>,
    successors: impl IntoIterator<Item = impl IntoIterator<Item = impl AsRef<[u8]>>>,
    before: Time,
    scratch: S,
) -> io::Result<Missing<S>> {
    let mut reconciler = Reconciler::new(scratch);
    for (id, _) in recorded.into_iter().filter(|(_, time)| *time < before) {
        reconciler.add_recorded(id.as_ref())?;
    }
    successors.into_iter().flatten().try_for_each(|id| reconciler.add_handled(id.as_ref()))?;
    reconciler.find_missing()
}

/// The incremental form of [`reconcile`], for inputs that can fail or are asynchronous.
#[derive(Debug)]
pub struct Reconciler<S>(ExternalSorter<S>);

impl<S: Read + Write + Seek> Reconciler<S> {
    /// Creates a reconciler that overwrites the contents of `scratch`.
    pub fn new(scratch: S) -> Self {
        Self::with_buffer_size(scratch, SORT_BUFFER_SIZE)
    }

    pub(super) fn with_buffer_size(scratch: S, buffer_size: usize) -> Self {
        Self(ExternalSorter::new(scratch, buffer_size))
    }

    /// Adds an id that the stage recorded before the cutoff.
    pub fn add_recorded(&mut self, id: &[u8]) -> io::Result<()> {
        self.add_entry(id, RECORDED)
    }

    /// Adds an id that a successor recorded, at any time.
    pub fn add_handled(&mut self, id: &[u8]) -> io::Result<()> {
        self.add_entry(id, HANDLED)
    }

    /// Returns the ids that were recorded and not handled.
    pub fn find_missing(self) -> io::Result<Missing<S>> {
        let (scratch, entries) = self.0.finish()?;
        Ok(Missing { scratch, entries, previous_id: Vec::new() })
    }

    fn add_entry(&mut self, id: &[u8], tag: u8) -> io::Result<()> {
        if id.is_empty() || id.len() > MAX_ID_LEN {
            let message = std::format!("an id must be 1 to {MAX_ID_LEN} bytes long, got {} bytes", id.len());
            return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
        }
        self.0.add_entry(id, tag)
    }
}

/// An iterator over the missing ids, unique and sorted bytewise. It ends after an error.
#[derive(Debug)]
pub struct Missing<S> {
    scratch: S,
    entries: Merge,
    previous_id: Vec<u8>,
}

impl<S: Read + Seek> Missing<S> {
    fn try_next(&mut self) -> io::Result<Option<Vec<u8>>> {
        while let Some((id, tag)) = self.entries.peek() {
            let is_first = id != self.previous_id;
            if is_first {
                self.previous_id.clear();
                self.previous_id.extend_from_slice(id);
            }
            self.entries.advance(&mut self.scratch)?;
            if is_first && tag == RECORDED {
                return Ok(Some(self.previous_id.clone()));
            }
        }
        Ok(None)
    }
}

impl<S: Read + Seek> Iterator for Missing<S> {
    type Item = io::Result<Vec<u8>>;

    fn next(&mut self) -> Option<Self::Item> {
        // With part of a run unread, handled ids would be reported as missing.
        self.try_next().inspect_err(|_| self.entries = Merge::default()).transpose()
    }
}
