//! Constants that TypeScript shares with Rust.

/// Declares constants, and exports them to `wasm/ts/generated/MODULE.constants.ts`.
///
/// ```ignore
/// export_constants! {
///     const HAS_EVENT: u32 = 4;
///     pub const RETRY_AFTER: &str = yanagi::http::RETRY_AFTER;
///     const OUTCOMES: &[&str] = Outcome::NAMES;
/// }
/// ```
///
/// A type is an integer type, `&str` or `&[&str]`. A name must be unique in its WebAssembly module, and a string
/// must contain no tab or newline. Each constant becomes a comment in wasm-bindgen's type declarations, which
/// `wasm/scripts/constants.js` parses, so it adds nothing to the module.
#[macro_export]
macro_rules! export_constants {
    () => {};
    ($(#[$meta:meta])* $vis:vis const $name:ident: &[&str] = $value:expr; $($rest:tt)*) => {
        $crate::export_constants!(@declare $(#[$meta])* $vis $name, &[&str], $value);
        $crate::export_constants!(@export $name, "list", $crate::const_str::join!($name, "\t"));
        $crate::export_constants!($($rest)*);
    };
    ($(#[$meta:meta])* $vis:vis const $name:ident: &str = $value:expr; $($rest:tt)*) => {
        $crate::export_constants!(@declare $(#[$meta])* $vis $name, &str, $value);
        $crate::export_constants!(@export $name, "string", $name);
        $crate::export_constants!($($rest)*);
    };
    ($(#[$meta:meta])* $vis:vis const $name:ident: $integer:ident = $value:expr; $($rest:tt)*) => {
        $crate::export_constants!(@declare $(#[$meta])* $vis $name, $integer, $value);
        $crate::export_constants!(@export $name, "integer", $name);
        $crate::export_constants!($($rest)*);
    };
    (@declare $(#[$meta:meta])* $vis:vis $name:ident, $type:ty, $value:expr) => {
        $(#[$meta])*
        #[allow(dead_code)]
        $vis const $name: $type = $value;
    };
    (@export $name:ident, $kind:literal, $text:expr) => {
        const _: () = {
            #[::wasm_bindgen::prelude::wasm_bindgen(typescript_custom_section)]
            const DECLARATION: &str =
                $crate::const_str::concat!("// constant ", stringify!($name), " ", $kind, " <", $text, ">");
        };
    };
}
