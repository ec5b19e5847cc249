fn main() {
    // Defines `Py_GIL_DISABLED` for a free-threaded interpreter.
    pyo3_build_config::use_pyo3_cfgs();
}
