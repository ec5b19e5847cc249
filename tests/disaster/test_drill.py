from drill import TRADES, run_drill

IDS = [trade["id"] for trade in TRADES]


def test_standby_replays_50_missing_trades_and_delivers_each_once():
    report = run_drill({"ingress": 50})
    assert report.replayed == {"inbound": 50, "ingress": 0, "matching": 0, "egress": 0}
    assert sorted(report.delivered) == IDS
    assert report.saved == {"inbound": 100, "ingress": 100, "matching": 90, "egress": 100, "outbound": 100}
    assert report.lost == [] and report.meets_targets


def test_trades_lost_between_any_two_stages_are_found():
    report = run_drill({"ingress": 50, "matching": 30, "egress": 20, "outbound": 10})
    assert report.replayed["inbound"] == 50 and all(report.replayed.values())
    assert sum(report.replayed.values()) == 90
    assert sorted(report.delivered) == IDS


def test_unreplicated_trades_are_reported_as_lost():
    report = run_drill({"ingress": 50}, unreplicated=20)
    assert report.replayed["inbound"] == 30
    assert (sorted(report.delivered), report.lost) == (IDS[:80], IDS[80:])
    assert not report.meets_targets and "MISSED" in str(report)
