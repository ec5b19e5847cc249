"""Reads the frames that an error has passed through."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType


def list_frames(error: BaseException) -> list[FrameType]:
    """Returns the frames from the one that caught `error` to the one that raised it."""
    frames, traceback = [], error.__traceback__
    while traceback is not None:
        frames.append(traceback.tb_frame)
        traceback = traceback.tb_next
    return frames


def identify_frame(frame: FrameType) -> tuple[str, str]:
    """Returns the names of the frame's top-level package and of its function."""
    return str(frame.f_globals.get("__name__")).partition(".")[0], frame.f_code.co_name
