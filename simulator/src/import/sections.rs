use std::collections::HashMap;

use crate::text::Node;

/// Sections nested deeper than this are ignored.
const MAX_SECTION_DEPTH: usize = 32;

/// Expands keys such as `"Retry:Delay"` into nested sections, and merges sections with equal names, as .NET
/// does.
pub(super) fn expand_sections(node: Node, depth: usize) -> Node {
    let Node::Object(configured) = node else { return node };
    if depth == MAX_SECTION_DEPTH {
        return Node::Null;
    }
    let mut joined: Vec<(String, Node)> = Vec::new();
    let mut indexes = HashMap::new();
    for (path, value) in configured {
        let (key, value) = match path.split_once(':') {
            Some((key, rest)) => (key.into(), Node::Object(vec![(rest.into(), value)])),
            None => (path, value),
        };
        let index = *indexes.entry(key.to_lowercase()).or_insert(joined.len());
        match (joined.get_mut(index), value) {
            (Some((_, Node::Object(earlier))), Node::Object(more)) => earlier.extend(more),
            (_, value) => joined.push((key, value)),
        }
    }
    Node::Object(joined.into_iter().map(|(key, value)| (key, expand_sections(value, depth + 1))).collect())
}
