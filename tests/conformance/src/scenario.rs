//! Scenario files as data.

use yanagi::components::{Endpoint, LimitKey, Route};
use yanagi::{CallLimits, CallOptions, Outcome, Report, UNLIMITED};

#[derive(Clone, Debug, Default)]
pub struct Scenario {
    pub name: String,
    pub drivers: bool,
    pub endpoints: Vec<Endpoint>,
    pub seed: u64,
    pub policy: String,
    pub lines: Vec<Line>,
}

#[derive(Clone, Debug)]
pub struct Line {
    pub time: u64,
    pub input: Input,
    pub output: String,
}

#[derive(Clone, Debug)]
pub enum Input {
    Start { call: usize, options: CallOptions, overlap: bool, limits: CallLimits },
    Report { call: usize, attempt: u32, report: Report },
    Resume(usize),
    Cancel(usize),
    Release(usize),
    Correct { call: usize, cost: u32 },
    State,
    Open,
    Reset,
    Probe { endpoint: u8, healthy: bool },
    Reconfigure(String),
    Restart(u64),
}

pub fn parse(text: &str) -> Vec<Scenario> {
    let mut scenarios = Vec::new();
    for line in text.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        let (word, rest) = line.split_once(' ').unwrap_or((line, ""));
        if word == "scenario" {
            scenarios.push(Scenario { name: rest.into(), ..Scenario::default() });
            continue;
        }
        let scenario = scenarios.last_mut().expect("a file starts with a scenario");
        match word {
            "drivers" => scenario.drivers = true,
            "endpoint" => {
                let number = |index| parse_field::<u8>(rest, index);
                let endpoint =
                    Endpoint::new().weight(parse_field(rest, 0)).priority(number(1)).zone(number(2));
                scenario.endpoints.push(endpoint.read_only(number(3) == 1));
            }
            "policy" => {
                (scenario.seed, scenario.policy) =
                    (parse_field(rest, 0), rest.split_once(' ').unwrap().1.into())
            }
            _ => {
                let (input, output) = rest.split_once(" => ").expect(line);
                scenario.lines.push(Line {
                    time: parse_field(word, 0),
                    input: Input::parse(input),
                    output: output.into(),
                });
            }
        }
    }
    scenarios
}

impl Input {
    pub fn parse(text: &str) -> Self {
        let (verb, rest) = text.split_once(' ').unwrap_or((text, ""));
        let has = |flag| rest.split(' ').any(|word| word == flag);
        let value =
            |key| rest.split(' ').find_map(|word| word.strip_prefix(key)).map(|value| parse_field(value, 0));
        match verb {
            "start" => {
                let options = CallOptions::new()
                    .idempotent(has("idempotent"))
                    .read_only(has("read_only"))
                    .asynchronous(has("asynchronous"))
                    .has_fallback(has("has_fallback"))
                    .reentrant(has("reentrant"))
                    .keeps_permit(has("keeps_permit"))
                    .route(Route(u16::try_from(value("route=").unwrap_or(0)).expect(text)))
                    .client_timeout(value("client_timeout=").unwrap_or(0))
                    .deadline(value("deadline=").unwrap_or(UNLIMITED));
                let key = rest.split(' ').find_map(|word| word.strip_prefix("key=")).map(LimitKey::from_text);
                let limits = CallLimits::new(value("cost=").unwrap_or(1), key);
                Self::Start { call: parse_field(rest, 0), options, overlap: has("overlap"), limits }
            }
            "report" => {
                let report = Report::new(Outcome::from_name(&parse_field::<String>(rest, 2)).expect(text));
                let report = report.hint(value("hint=").unwrap_or(0)).spent(has("spent"));
                let report = report.unknown(has("unknown")).timed_out(has("timed_out"));
                let report = report.client_side(has("client_side"));
                Self::Report { call: parse_field(rest, 0), attempt: parse_field(rest, 1), report }
            }
            "resume" => Self::Resume(parse_field(rest, 0)),
            "cancel" => Self::Cancel(parse_field(rest, 0)),
            "release" => Self::Release(parse_field(rest, 0)),
            "correct" => Self::Correct { call: parse_field(rest, 0), cost: parse_field(rest, 1) },
            "state" => Self::State,
            "open" => Self::Open,
            "reset" => Self::Reset,
            "probe" => Self::Probe { endpoint: parse_field(rest, 0), healthy: has("up") },
            "reconfigure" => Self::Reconfigure(rest.into()),
            "restart" => Self::Restart(parse_field(rest, 0)),
            _ => panic!("unknown input: {text}"),
        }
    }
}

fn parse_field<T: std::str::FromStr>(words: &str, index: usize) -> T {
    words.split(' ').nth(index).and_then(|word| word.parse().ok()).expect(words)
}
