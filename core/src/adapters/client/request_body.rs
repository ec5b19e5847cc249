use core::fmt;
use core::pin::Pin;
use core::task::{Context, Poll, Waker};
use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::vec::Vec;

use bytes::{Buf, Bytes};
use http_body::{Body, Frame, SizeHint};
use http_body_util::combinators::UnsyncBoxBody;

use super::transfer::Transfer;
use crate::adapters::support::{BoxError, lock};

/// A longer body is written in chunks of this size, so that its progress can be observed.
const CHUNK_LEN: usize = 64 * 1024;
const MAX_BUFFERED_LEN: usize = crate::http::Body::MAX_BUFFERED_BYTES;

/// A request's body, from which each attempt's is made.
#[derive(Clone)]
pub(in crate::adapters) enum Source {
    Buffered(Bytes),
    Stream(Arc<Mutex<Stream>>),
}

pub(in crate::adapters) struct Stream {
    /// The frames that were read to find out whether the body is in memory.
    prefix: VecDeque<Result<Frame<Bytes>, BoxError>>,
    rest: UnsyncBoxBody<Bytes, BoxError>,
    has_started: bool,
}

impl Source {
    /// Buffers `body` if its length is known and it can be read without waiting.
    pub(in crate::adapters) fn new(body: impl Body<Error: Into<BoxError>> + Send + 'static) -> Self {
        let rest = UnsyncBoxBody::new(Converted { body });
        let mut stream = Stream { prefix: VecDeque::new(), rest, has_started: false };
        match stream.read_ready_data() {
            Some(bytes) => Self::Buffered(bytes),
            None => Self::Stream(Arc::new(Mutex::new(stream))),
        }
    }

    pub(super) fn is_stream(&self) -> bool {
        matches!(self, Self::Stream(_))
    }

    pub(in crate::adapters) fn is_long(&self) -> bool {
        !matches!(self, Self::Buffered(bytes) if bytes.len() <= MAX_BUFFERED_LEN)
    }

    pub(super) fn is_consumed(&self) -> bool {
        matches!(self, Self::Stream(stream) if lock(stream).has_started)
    }
}

impl Stream {
    /// Returns the whole body, or else leaves what it has read in `prefix`.
    fn read_ready_data(&mut self) -> Option<Bytes> {
        let mut context = Context::from_waker(Waker::noop());
        let mut read_len = 0;
        while !self.rest.is_end_stream() {
            self.rest.size_hint().exact().filter(|_| read_len <= MAX_BUFFERED_LEN)?;
            let Poll::Ready(frame) = Pin::new(&mut self.rest).poll_frame(&mut context) else { return None };
            let Some(frame) = frame else { break };
            let len = get_data(&frame).map(Bytes::len);
            self.prefix.push_back(frame);
            read_len += len?.max(1);
        }
        Some(match self.prefix.iter().filter_map(get_data).cloned().collect::<Vec<_>>().as_slice() {
            [bytes] => bytes.clone(),
            chunks => chunks.concat().into(),
        })
    }
}

fn get_data(frame: &Result<Frame<Bytes>, BoxError>) -> Option<&Bytes> {
    frame.as_ref().ok()?.data_ref()
}

pin_project_lite::pin_project! {
    /// Converts a body's data and error types. Unlike `BodyExt::map_frame`, it keeps the size hint.
    struct Converted<B> {
        #[pin]
        body: B,
    }
}

impl<B: Body<Error: Into<BoxError>>> Body for Converted<B> {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let convert = |mut data: B::Data| data.copy_to_bytes(data.remaining());
        self.project().body.poll_frame(context).map_ok(|frame| frame.map_data(convert)).map_err(Into::into)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

/// The body of one attempt's request.
pub struct RequestBody {
    source: Source,
    transfer: Arc<Transfer>,
    _token: Arc<()>,
}

impl RequestBody {
    pub(in crate::adapters) fn new(source: Source, transfer: Arc<Transfer>) -> Self {
        Self { source, _token: transfer.create_body_token(), transfer }
    }
}

impl Body for RequestBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let poll = match &mut self.source {
            Source::Buffered(bytes) if bytes.is_empty() => return Poll::Ready(None),
            Source::Buffered(bytes) => {
                Poll::Ready(Some(Ok(Frame::data(bytes.split_to(bytes.len().min(CHUNK_LEN))))))
            }
            Source::Stream(stream) => {
                let mut stream = lock(stream);
                stream.has_started = true;
                match stream.prefix.pop_front() {
                    None => Pin::new(&mut stream.rest).poll_frame(context),
                    frame => Poll::Ready(frame),
                }
            }
        };
        match poll {
            Poll::Pending => self.transfer.start_client_wait(),
            Poll::Ready(Some(Err(_))) => self.transfer.record_source_failure(),
            Poll::Ready(_) => self.transfer.record_progress(),
        }
        poll
    }

    fn is_end_stream(&self) -> bool {
        match &self.source {
            Source::Buffered(bytes) => bytes.is_empty(),
            Source::Stream(stream) => {
                let stream = lock(stream);
                stream.prefix.is_empty() && stream.rest.is_end_stream()
            }
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.source {
            Source::Buffered(bytes) => SizeHint::with_exact(bytes.len() as u64),
            Source::Stream(stream) => {
                let stream = lock(stream);
                let prefix_len: usize = stream.prefix.iter().filter_map(get_data).map(Bytes::len).sum();
                let rest_len = stream.rest.size_hint().exact();
                rest_len.map_or_else(SizeHint::new, |len| {
                    SizeHint::with_exact(len.saturating_add(prefix_len as u64))
                })
            }
        }
    }
}

impl fmt::Debug for RequestBody {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RequestBody").finish_non_exhaustive()
    }
}
