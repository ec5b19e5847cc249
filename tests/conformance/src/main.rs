fn main() {
    print!("{}", yanagi_conformance::generate::generate_scenarios());
}
