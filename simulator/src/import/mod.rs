//! Converts other systems' resilience settings to policies, with a note for each setting that has no exact
//! equivalent.

mod azure;
mod builder;
mod dotnet;
mod grpc;
mod imported;
mod search;
mod sections;
mod timespan;

use crate::text::Node;
use crate::{Error, Result};
pub use imported::{Imported, Note, Source};
use search::FoundPolicy;
pub use search::MAX_POLICIES;

const MAX_LISTED_NAMES: usize = 20;

/// Imports the policies in a JSON or YAML file, optionally filtered by `source` and by the name `select`.
pub fn import_policies(text: &str, source: Option<Source>, select: Option<&str>) -> Result<Vec<Imported>> {
    let root = parse_file(text)?;
    let mut policies = Vec::new();
    let sources = Source::ALL.into_iter().filter(|it| source.is_none_or(|selected| selected == *it));
    for source in sources.clone() {
        policies.extend(find_policies(source, &root)?.into_iter().map(|found| (source, found)));
    }
    if policies.is_empty() {
        let expected: Vec<_> = sources.map(Source::describe_expected_input).collect();
        return Err(Error(format!("nothing to import; expected {}", expected.join("; or "))));
    }
    if let Some(selected) = select {
        let names = format_names(policies.iter().flat_map(|(_, found)| &found.names));
        let has_name = |found: &FoundPolicy, selected: &str| {
            found.names.iter().any(|name| matches_selector(selected, name))
        };
        let closest_name = grpc::get_fallback_names(selected)
            .find(|name| policies.iter().any(|(_, found)| has_name(found, name)));
        let name = closest_name
            .ok_or_else(|| Error(format!("no policy is named {selected:?}; the file contains {names}")))?;
        policies.retain(|(_, found)| has_name(found, name));
    }
    policies.into_iter().map(|(source, found)| found.builder?.build_policy(source, found.names)).collect()
}

/// A YAML parser would read most malformed JSON as a string, so JSON has its own parser and error messages.
fn parse_file(text: &str) -> Result<Node> {
    let start = text.trim_start_matches(|it: char| it.is_whitespace() || it == '\u{feff}');
    if text.lines().any(|line| line.starts_with("resource ") && line.contains("'Microsoft.")) {
        Err(Error("Bicep is not supported; import the JSON output of `az bicep build`".into()))
    } else if start.starts_with(['{', '[', '/']) {
        Node::from_json(text)
    } else {
        Node::from_yaml(text)
    }
}

/// Also accepts the colon-separated section paths of .NET.
fn matches_selector(selected: &str, name: &str) -> bool {
    selected.replace(':', ".").eq_ignore_ascii_case(name)
}

fn format_names<'a>(names: impl Iterator<Item = &'a String>) -> String {
    let mut names: Vec<_> = names.take(MAX_LISTED_NAMES + 1).map(String::as_str).collect();
    if let Some(extra) = names.get_mut(MAX_LISTED_NAMES) {
        *extra = "...";
    }
    names.join(", ")
}

fn find_policies(source: Source, root: &Node) -> Result<Vec<FoundPolicy>> {
    match source {
        Source::Dotnet => dotnet::find_policies(root),
        Source::Azure => azure::find_policies(root),
        Source::Grpc => grpc::find_policies(root),
    }
}
