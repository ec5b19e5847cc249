"""Streams a completion for each line of standard input, from a second provider if the first is unavailable.

Set PRIMARY_URL, PRIMARY_KEY and PRIMARY_MODEL for an OpenAI-compatible API, and the same three for SECONDARY.
"""

import asyncio
import os
import sys
from collections.abc import AsyncIterator, Callable

import openai

import yanagi


def connect_provider(name: str, fallback: Callable[..., AsyncIterator[str]] | None = None):
    url, key, model = (os.environ[f"{name.upper()}_{setting}"] for setting in ("URL", "KEY", "MODEL"))
    client = openai.AsyncOpenAI(base_url=url, api_key=key, max_retries=0)
    policy = yanagi.Policy(name=name, timeout={"attempt": "30s", "total": "2min", "idle": "20s"})

    # It is retried, and may fall back, only until its first item, so no text is ever repeated.
    @policy.protect(idempotent=True, fallback=fallback)
    async def stream_completion(prompt: str) -> AsyncIterator[str]:
        messages = [{"role": "user", "content": prompt}]
        async with await client.chat.completions.create(model=model, messages=messages, stream=True) as stream:
            async for chunk in stream:
                if chunk.choices and (text := chunk.choices[0].delta.content):
                    yield text

    return stream_completion


stream_secondary = connect_provider("secondary")
stream_primary = connect_provider("primary", fallback=lambda cause, prompt: stream_secondary(prompt))


async def main() -> int:
    failure_count = 0
    for line_number, prompt in enumerate(sys.stdin.read().splitlines(), 1):
        try:
            async for text in stream_primary(prompt):
                print(text, end="", flush=True)
        except Exception as error:
            failure_count += 1
            print(f"line {line_number} failed: {type(error).__name__}", file=sys.stderr)
        print()
    return 1 if failure_count else 0


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
