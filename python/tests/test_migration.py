"""The policy tables of docs/concepts/migrating.md, compared with tenacity and stamina themselves."""

import contextlib
import re
from pathlib import Path
from types import SimpleNamespace

import pytest
import stamina
import tenacity
from support import ScriptedOperation

import yanagi

PAGE = (Path(__file__).parents[2] / "docs/concepts/migrating.md").read_text()
# The source library's option, the keywords of `Policy`, and the difference between them.
ROWS = re.findall(r"^\| `?(.+?)`? \| `((?:retry|timeout)=.+)` \|(.*)\|$", PAGE, re.MULTILINE)
EXACT_ROWS = [(option, keywords) for option, keywords, difference in ROWS if "Approximate" not in difference]
RETRY_COUNT = 8


def parse_keywords(text):
    return eval(f"dict({text})")


def draw_delays(keywords, seed=0):
    clock, retry = yanagi.testing.VirtualClock(), parse_keywords(keywords)["retry"] | {"max_attempts": RETRY_COUNT + 1}
    policy = yanagi.Policy(retry=retry, breaker=False, budget=False, timeout=False, clock=clock, seed=seed)
    events = []
    with contextlib.suppress(OSError), policy.listen(events.append):
        policy.run(ScriptedOperation(OSError), on=OSError)
    return [event.delay for event in events if event.kind == "wait"]


def test_every_row_is_a_valid_policy():
    assert len([yanagi.Policy(**parse_keywords(keywords)) for _, keywords, _ in ROWS]) == 20


@pytest.mark.parametrize(("option", "keywords"), [row for row in EXACT_ROWS if re.match(r"wait_\w+\(", row[0])])
def test_tenacity_wait_has_same_range_of_delays(option, keywords, monkeypatch):
    wait, samples = eval(option, dict(vars(tenacity))), [draw_delays(keywords, seed) for seed in range(100)]
    for fraction, select_bound in ((0, min), (1, max)):
        monkeypatch.setattr("random.random", lambda fraction=fraction: fraction)
        monkeypatch.setattr("random.uniform", lambda *bounds, select_bound=select_bound: select_bound(bounds))
        for number, delays in enumerate(zip(*samples, strict=True), 1):
            expected = wait(SimpleNamespace(attempt_number=number))
            assert select_bound(delays) == pytest.approx(expected, abs=(max(delays) - min(delays)) / 10)


def test_stamina_wait_has_same_delays(monkeypatch):
    [(option, keywords)] = [row for row in EXACT_ROWS if row[0].startswith("wait_initial")]
    delays = []
    monkeypatch.setattr("time.sleep", delays.append)
    with pytest.raises(OSError):
        stamina.RetryingCaller(attempts=RETRY_COUNT + 1, **parse_keywords(option))(OSError, ScriptedOperation(OSError))
    assert draw_delays(keywords) == pytest.approx(delays)
