//! Stores a response as it is sent. The record is written before the client can see the response's end.

use core::pin::Pin;
use core::task::{Context, Poll};
use std::boxed::Box;
use std::collections::VecDeque;
use std::vec::Vec;

use axum::body::Body;
use axum::response::Response;
use bytes::Bytes;
use http::HeaderMap;
use http_body::{Body as _, Frame, SizeHint};
use http_body_util::BodyExt;

use super::driver::ActiveExecution;
use super::record::StoredResult;
use super::responses::{encode, iterate_headers};
use crate::adapters::axum::detach::spawn_with_timeout;
use crate::adapters::support::BoxFuture;
use crate::idempotency::codec::allows_content_length;
use crate::idempotency::durable::{self, MAX_RESULT_LEN};
use crate::idempotency::middleware::Recorder;

type FrameResult = Result<Frame<Bytes>, axum::Error>;

/// Returns `response`, with a body that completes `execution`.
pub(super) async fn record_response(execution: ActiveExecution, response: Response) -> Response {
    let (parts, body) = response.into_parts();
    let (mut recorder, remaining_len) = (Recorder::new(), body.size_hint().exact());
    recorder.handle_head(parts.status.as_u16(), iterate_headers(&parts.headers));
    // The server may send the head and never poll such a body.
    let has_no_body = recorder.is_complete() || !allows_content_length(recorder.status());
    let is_short = remaining_len.is_some_and(|len| len <= MAX_RESULT_LEN as u64);
    let headers = parts.headers.clone();
    let mut recording =
        Recording { execution, recorder, headers, body, bytes: Vec::new(), is_finished: false };
    let mut frames = VecDeque::new();
    if has_no_body {
        recording.recorder.handle_end();
        recording.finish().await;
    }
    while is_short && !recording.is_finished {
        frames.extend(recording.read_frame().await);
    }
    let recorder = recording.recorder.clone();
    Response::from_parts(
        parts,
        Body::new(RecordingBody {
            frames,
            remaining_len,
            recorder,
            reader: Some(Reader::Idle(Box::new(recording))),
        }),
    )
}

struct Recording {
    execution: ActiveExecution,
    recorder: Recorder,
    headers: HeaderMap,
    body: Body,
    bytes: Vec<u8>,
    is_finished: bool,
}

impl Recording {
    async fn read_frame(&mut self) -> Option<FrameResult> {
        let frame = self.body.frame().await;
        if self.is_finished {
            return frame;
        }
        if let Some(data) = frame.as_ref().and_then(|frame| frame.as_ref().ok()?.data_ref()) {
            self.bytes.extend_from_slice(&data.slice(..self.recorder.handle_chunk(data.len())));
        }
        match &frame {
            Some(Ok(frame)) if frame.is_data() && !self.body.is_end_stream() => {}
            Some(Err(_)) => {}
            _ => self.recorder.handle_end(),
        }
        if self.recorder.is_complete() || matches!(frame, Some(Err(_))) {
            self.finish().await;
        }
        frame
    }

    async fn finish(&mut self) {
        self.start_final_write();
        self.execution.wait_for_step().await;
    }

    fn start_final_write(&mut self) {
        if core::mem::replace(&mut self.is_finished, true) {
            return;
        }
        let (status, body) = (self.recorder.status(), core::mem::take(&mut self.bytes));
        let result = match self.recorder.check_body() {
            Ok(()) => {
                let bytes = encode(self.execution.get_identity().credentials, status, &self.headers, &body);
                StoredResult { kind: durable::Body::Bytes, bytes }
            }
            Err(error) => {
                let stable_key = &self.execution.get_identity().stable_key;
                tracing::warn!(target: "yanagi", stable_key, %error, "the response cannot be replayed");
                StoredResult { kind: durable::Body::Lost, bytes: error.message().into() }
            }
        };
        let nested_calls = self.execution.scope.get_nested_calls();
        self.execution.update(|state, now| {
            state.result = result;
            state.execution.handle_response(status, nested_calls, now);
        });
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        self.start_final_write();
    }
}

enum Reader {
    Idle(Box<Recording>),
    Reading(BoxFuture<'static, (Option<FrameResult>, Box<Recording>)>),
}

struct RecordingBody {
    /// Frames that were read before the head was sent.
    frames: VecDeque<FrameResult>,
    remaining_len: Option<u64>,
    /// The recorder as of the latest frame.
    recorder: Recorder,
    reader: Option<Reader>,
}

impl RecordingBody {
    fn poll_reader(&mut self, context: &mut Context<'_>) -> Poll<Option<FrameResult>> {
        let mut future: BoxFuture<'static, _> = match self.reader.take() {
            None => return Poll::Ready(None),
            Some(Reader::Reading(future)) => future,
            Some(Reader::Idle(mut recording)) => {
                Box::pin(async { (recording.read_frame().await, recording) })
            }
        };
        let Poll::Ready((frame, recording)) = future.as_mut().poll(context) else {
            self.reader = Some(Reader::Reading(future));
            return Poll::Pending;
        };
        self.recorder = recording.recorder.clone();
        self.reader = frame.is_some().then_some(Reader::Idle(recording));
        Poll::Ready(frame)
    }
}

impl http_body::Body for RecordingBody {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<FrameResult>> {
        let frame = match self.frames.pop_front() {
            None if self.is_end_stream() => None,
            None => core::task::ready!(self.poll_reader(context)),
            frame => frame,
        };
        let len = frame.as_ref().and_then(|frame| frame.as_ref().ok()?.data_ref()).map_or(0, Bytes::len);
        self.remaining_len = self.remaining_len.map(|remaining_len| remaining_len.saturating_sub(len as u64));
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.frames.is_empty()
            && self.reader.as_ref().is_none_or(
                |reader| matches!(reader, Reader::Idle(recording) if recording.is_finished && recording.body.is_end_stream()),
            )
    }

    fn size_hint(&self) -> SizeHint {
        self.remaining_len.map_or_else(SizeHint::new, SizeHint::with_exact)
    }
}

impl Drop for RecordingBody {
    /// The client has disconnected. Reads the rest of the body, so that a retry can replay it.
    fn drop(&mut self) {
        self.recorder.handle_disconnect(0);
        let (Some(timeout_ms @ 1..), Some(reader)) = (self.recorder.poll_timeout(), self.reader.take())
        else {
            return;
        };
        spawn_with_timeout(timeout_ms, async {
            let mut recording = match reader {
                Reader::Idle(recording) => recording,
                Reader::Reading(future) => future.await.1,
            };
            while !recording.is_finished && recording.recorder.is_worth_finishing() {
                recording.read_frame().await;
            }
        });
    }
}
