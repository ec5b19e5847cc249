//! The Rust interfaces beside their peers. Pass a word to run only the rows that contain it.

mod calls;
mod layer;
mod memory;
mod records;
mod table;

fn main() {
    memory::report();
    let table = table::Table::new(std::env::args().nth(1).unwrap_or_default());
    calls::compare_blocking(&table);
    calls::compare_async(&table);
    layer::compare_layers(&table);
    records::compare_claims(&table);
}
