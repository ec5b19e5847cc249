//! Reads, replays and generates the scenario files that README.md describes.

pub mod generate;
pub mod replay;
pub mod scenario;

/// The written scenarios, then the generated ones.
pub fn load_scenarios() -> Vec<scenario::Scenario> {
    let directories = ["/scenarios", "/limits"].map(|name| env!("CARGO_MANIFEST_DIR").to_owned() + name);
    let files = directories.iter().flat_map(|directory| std::fs::read_dir(directory).unwrap());
    let written = files.map(|file| std::fs::read_to_string(file.unwrap().path()).unwrap());
    written.chain([generate::generate_scenarios()]).flat_map(|text| scenario::parse(&text)).collect()
}
