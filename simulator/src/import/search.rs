//! Locates policies in a parsed file.

use super::builder::PolicyBuilder;
use crate::text::{Field, Node, is_same_name};
use crate::{Error, Result};

/// The maximum number of policies in one file.
pub const MAX_POLICIES: usize = 1000;

/// A policy found in a file. Its conversion error is reported only if it is selected.
pub(super) struct FoundPolicy {
    pub names: Vec<String>,
    pub builder: Result<PolicyBuilder>,
}

/// Returns the outermost values, at any depth, for which `matches` is true.
pub(super) fn search_tree<'a>(root: &'a Node, matches: &dyn Fn(&Node) -> bool) -> Result<Vec<Field<'a>>> {
    let (mut found, mut to_visit) = (Vec::new(), vec![Field::from_root(root)]);
    while let Some(field) = to_visit.pop() {
        match field.node {
            node if matches(node) => found.push(field),
            Node::Object(members) => {
                to_visit.extend(members.iter().rev().map(|(key, node)| field.get_member(key, node)))
            }
            Node::List(_) => to_visit.extend(field.to_list()?.into_iter().rev()),
            _ => {}
        }
        check_policy_count(found.len())?;
    }
    Ok(found)
}

pub(super) fn check_policy_count(policies: usize) -> Result<()> {
    if policies > MAX_POLICIES {
        return Err(Error(format!("a file may contain at most {MAX_POLICIES} policies")));
    }
    Ok(())
}

/// Returns the members of `node` whose key is in `names`.
pub(super) fn find_members<'a>(node: &'a Node, names: &'a [&str]) -> impl Iterator<Item = &'a Node> {
    let all = if let Node::Object(members) = node { members.as_slice() } else { &[] };
    all.iter().filter(|(key, _)| names.iter().any(|name| is_same_name(key, name))).map(|(_, value)| value)
}

/// Names a policy after its path in the file.
pub(super) fn get_path_names(field: &Field) -> Vec<String> {
    vec![if field.path.is_empty() { ".".into() } else { field.path.clone() }]
}
