//! Prints the policy document's JSON Schema or, given `table`, its keys as Markdown.

use yanagi::config::{write_json_schema, write_reference};

fn main() -> std::fmt::Result {
    let write =
        if std::env::args().any(|word| word == "table") { write_reference } else { write_json_schema };
    let mut text = String::new();
    write(&mut text)?;
    print!("{text}");
    Ok(())
}
