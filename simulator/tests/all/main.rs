mod explain;
mod fleet;
mod import;
mod random;
mod runs;
mod scenario_files;
mod soak;
mod targets;
