import pytest


@pytest.mark.parametrize(
    ("measure", "expected_range", "expected_lines"),
    [
        ({}, {"from": 0, "to": 3000}, []),
        ({"from": "1s"}, {"from": 1000, "to": 3000}, ["  measured: calls that start from 1s to 3s"]),
        ({"to": "500ms"}, {"from": 0, "to": 500}, ["  measured: calls that start from 0s to 500ms"]),
    ],
)
def test_output_states_which_calls_are_measured(command, write_file, measure, expected_range, expected_lines):
    scenario = write_file("s.json", {"version": 1, "duration": "3s", "measure": measure})
    arguments = "simulate", "-s", scenario, "--against", "none", "--seeds", "1"
    assert command(*arguments, "--json").json["scenarios"][0]["measure"] == expected_range
    assert [line for line in command(*arguments).out.splitlines() if "measured" in line] == expected_lines
