use std::collections::{HashMap, HashSet};

use yaml_rust2::parser::{Event, Parser};
use yaml_rust2::scanner::{Marker, TScalarStyle};

use super::node::{MAX_FILE_LEN, Node, check_length_and_strip_bom};
use crate::{Error, Result};

const MAX_DEPTH: usize = 64;
const MAX_DEPTH_MESSAGE: &str = "nesting depth exceeds 64 levels";

impl Node {
    /// Parses YAML. Multiple documents become a list. The library's own loader does not limit alias
    /// expansion.
    pub(crate) fn from_yaml(text: &str) -> Result<Self> {
        // Text copied from a web page is often indented with no-break spaces, which YAML does not treat as
        // whitespace.
        let text = check_length_and_strip_bom(text)?.replace('\u{a0}', " ");
        let parser = Parser::new_from_str(&text);
        let mut documents = Reader { parser, anchors: HashMap::new(), size: 0 }.read_items(0)?;
        documents.retain(|document| *document != Self::Null);
        match documents.len() {
            0 => Err(Error("the file is empty".into())),
            1 => Ok(documents.remove(0)),
            _ => Ok(Self::List(documents)),
        }
    }
}

struct Reader<'a> {
    parser: Parser<std::str::Chars<'a>>,
    /// The value and size of each anchor.
    anchors: HashMap<usize, (Node, usize)>,
    /// The approximate number of bytes read or copied.
    size: usize,
}

impl Reader<'_> {
    /// Reads values until the end of the current collection.
    fn read_items(&mut self, depth: usize) -> Result<Vec<Node>> {
        let mut items = Vec::new();
        loop {
            let (event, mark) =
                self.parser.next_token().map_err(|error| create_yaml_error(error.marker(), error.info()))?;
            let size_before = self.size;
            let (node, anchor) = match event {
                _ if depth > MAX_DEPTH => return Err(create_yaml_error(&mark, MAX_DEPTH_MESSAGE)),
                Event::SequenceEnd | Event::MappingEnd | Event::StreamEnd => return Ok(items),
                Event::SequenceStart(anchor, _) => (Node::List(self.read_items(depth + 1)?), anchor),
                Event::MappingStart(anchor, _) => {
                    (build_mapping(self.read_items(depth + 1)?, &mark)?, anchor)
                }
                Event::Scalar(text, style, anchor, _) => {
                    self.size += text.len();
                    let null =
                        style == TScalarStyle::Plain && ["", "~", "null"].contains(&&*text.to_lowercase());
                    (if null { Node::Null } else { Node::Scalar(text) }, anchor)
                }
                Event::Alias(anchor) => {
                    let (node, size) =
                        self.anchors.get(&anchor).ok_or(create_yaml_error(&mark, "recursive alias"))?;
                    if depth + get_height(node) > MAX_DEPTH {
                        return Err(create_yaml_error(&mark, MAX_DEPTH_MESSAGE));
                    }
                    self.size += size;
                    (node.clone(), 0)
                }
                _ => continue,
            };
            self.size += 1;
            if anchor != 0 {
                let size = self.size - size_before;
                self.anchors.insert(anchor, (node.clone(), size));
                self.size += size;
            }
            if self.size > 2 * MAX_FILE_LEN {
                return Err(create_yaml_error(&mark, "alias expansion exceeds 2 MiB"));
            }
            items.push(node);
        }
    }
}

/// Keys and values alternate in `items`. The members under a `<<` key are merged in.
fn build_mapping(items: Vec<Node>, mark: &Marker) -> Result<Node> {
    let (mut members, mut merged, mut items) = (Vec::new(), Vec::new(), items.into_iter());
    while let (Some(key), Some(value)) = (items.next(), items.next()) {
        match (key, value) {
            (Node::Scalar(key), Node::List(sources)) if key == "<<" => merged.extend(sources),
            (Node::Scalar(key), source) if key == "<<" => merged.push(source),
            (Node::Scalar(key), value) => members.push((key, value)),
            _ => return Err(create_yaml_error(mark, "mapping key is not a string")),
        }
    }
    let mut seen_keys: HashSet<_> = members.iter().map(|(key, _)| key.clone()).collect();
    for source in merged {
        let Node::Object(inherited) = source else {
            return Err(create_yaml_error(mark, "merge key << requires a mapping"));
        };
        members.extend(inherited.into_iter().filter(|(key, _)| seen_keys.insert(key.clone())));
    }
    Ok(Node::Object(members))
}

fn get_height(node: &Node) -> usize {
    match node {
        Node::List(items) => 1 + items.iter().map(get_height).max().unwrap_or(0),
        Node::Object(members) => 1 + members.iter().map(|(_, value)| get_height(value)).max().unwrap_or(0),
        _ => 0,
    }
}

fn create_yaml_error(mark: &Marker, cause: &str) -> Error {
    Error(format!("invalid YAML at line {}, column {}: {cause}", mark.line(), mark.col() + 1))
}
