"""Actions for `Server` that imitate the OpenAI and Anthropic APIs."""

import json

from server import drop_connection


def build_event_stream(events, then=None):
    """Sends each of `events` as a chunk, and then ends the stream, unless `then` is an action to perform instead."""

    def write_response(handler):
        handler.send_response(200)
        handler.send_header("content-type", "text/event-stream")
        handler.send_header("transfer-encoding", "chunked")
        handler.end_headers()
        for event in events:
            name = f"event: {event['type']}\n" if "type" in event else ""
            chunk = f"{name}data: {json.dumps(event)}\n\n".encode()
            handler.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
        if then:
            then(handler)
        else:
            handler.wfile.write(b"0\r\n\r\n")
        drop_connection(handler)

    return write_response


def list_openai_events(*texts):
    return [{"object": "chat.completion.chunk", "choices": [{"index": 0, "delta": {"content": it}}]} for it in texts]


def list_anthropic_events(*texts):
    return [{"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": it}} for it in texts]
