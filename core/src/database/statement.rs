//! Detects SQL statements that may commit.
//!
//! Text is searched, not parsed: a statement may start after any semicolon or comment, even one in
//! quotes. A false match only prevents a rerun, whereas a missed one would repeat committed work.

use super::Dialect;

/// Statements that cause an implicit commit. `CALL` and `EXECUTE` may run one that does.
const MYSQL_COMMIT_KEYWORDS: &[&str] = &[
    "COMMIT",
    "BEGIN",
    "START",
    "ALTER",
    "CREATE",
    "DROP",
    "RENAME",
    "TRUNCATE",
    "LOCK",
    "UNLOCK",
    "GRANT",
    "REVOKE",
    "ANALYZE",
    "CHECK",
    "OPTIMIZE",
    "REPAIR",
    "FLUSH",
    "RESET",
    "CACHE",
    "INSTALL",
    "UNINSTALL",
    "STOP",
    "CHANGE",
    "XA",
    "CALL",
    "EXECUTE",
];

/// The words that may precede a parenthesis in a read: keywords, types, and built-in functions that do not write.
const READ_ONLY_WORDS: &str = "select from where and or not in exists any all some on using join lateral as by \
    having when then else case between like ilike is distinct union intersect except values row array over \
    filter group limit offset index interval char varchar decimal numeric timestamp datetime \
    count sum avg min max array_agg string_agg group_concat json_agg jsonb_agg bool_and bool_or row_number \
    rank dense_rank lag lead cast convert coalesce nullif ifnull if greatest least abs round floor ceil \
    ceiling mod lower upper length char_length concat concat_ws substr substring trim replace left right \
    now date extract date_trunc date_format convert_tz to_char unnest generate_series json_extract \
    json_unquote json_contains json_build_object jsonb_build_object to_json to_jsonb to_tsvector \
    to_tsquery plainto_tsquery version current_setting";

impl Dialect {
    /// Returns whether `text` may end the current transaction, and so commit the work before or after it, as
    /// MySQL's DDL does.
    pub fn may_end_transaction(self, text: &str) -> bool {
        find_statement_starts(text).any(|statement| self.ends_transaction(statement))
            || (self == Self::Mysql && sets_autocommit(text))
    }

    /// Returns whether `text`, sent outside a transaction, may commit part of its work and then fail.
    pub fn may_commit_partially(self, text: &str) -> bool {
        self.may_end_transaction(text)
            || find_statement_starts(text)
                .any(|statement| is_one_of(split_first_word(statement).0, &["CALL", "DO"]))
    }

    /// Returns whether `text` may commit something even if its reply is lost. With `autocommit`, that is any
    /// statement other than a read or a session setting.
    pub fn may_commit(self, text: &str, autocommit: bool) -> bool {
        let is_read = |statement: &str| {
            let statement = statement.trim_start_matches(|next: char| next == '(' || next.is_whitespace());
            is_one_of(split_first_word(statement).0, &["SELECT", "SHOW", "SET", ""])
        };
        self.may_end_transaction(text)
            || (autocommit && (!find_statement_starts(text).all(is_read) || may_write_indirectly(text)))
    }

    fn ends_transaction(self, statement: &str) -> bool {
        let (verb, rest) = split_first_word(statement);
        let (second, rest) = split_first_word(rest);
        let is_verb = |name| verb.eq_ignore_ascii_case(name);
        match self {
            Self::Mysql if is_verb("SET") => is_one_of(second, &["PASSWORD", "DEFAULT"]),
            Self::Mysql if is_verb("LOAD") => is_one_of(second, &["INDEX"]),
            Self::Mysql => is_one_of(verb, MYSQL_COMMIT_KEYWORDS) && !is_one_of(second, &["TEMPORARY"]),
            Self::Postgres if is_verb("PREPARE") => is_one_of(second, &["TRANSACTION", ""]),
            // Later statements autocommit, unless this only rolls back to a savepoint.
            Self::Postgres if is_verb("ROLLBACK") => {
                ![second, split_first_word(rest).0].iter().any(|word| is_one_of(word, &["TO"]))
            }
            // Any other END closes a block in a function's body.
            Self::Postgres if is_verb("END") => {
                is_one_of(second, &["WORK", "TRANSACTION", "AND", ""]) && !rest.starts_with(['$', '\''])
            }
            Self::Postgres => is_verb("COMMIT") || is_verb("ABORT"),
        }
    }
}

/// A SELECT can write with `INTO`, or by calling a function that is not known to be read-only.
fn may_write_indirectly(text: &str) -> bool {
    let has_line_comment = contains_ignoring_case(text, "--") || contains_ignoring_case(text, "#");
    // A comment could hide the name of the function, so after one the name must be on the same line.
    let is_space = |next: char| next == ' ' || (next.is_whitespace() && !has_line_comment);
    let is_unknown_call = |before: &str| {
        let before = before.trim_end_matches(is_space);
        match before.rsplit(|next| !is_name_character(next)).next().unwrap_or_default() {
            "" => before.ends_with(['"', '`', '\n', '\r', '\t']) || before.ends_with("*/"),
            name => !READ_ONLY_WORDS.split(' ').any(|word| name.eq_ignore_ascii_case(word)),
        }
    };
    text.rsplit('(').skip(1).any(is_unknown_call)
        || text.split(|next| !is_name_character(next)).any(|word| word.eq_ignore_ascii_case("into"))
}

/// A dot is included, so that a function of another schema is not mistaken for a built-in one.
fn is_name_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || matches!(character, '_' | '$' | '.') || !character.is_ascii()
}

/// The variable has many spellings, such as `@@session.autocommit`, and may be one of several assignments.
fn sets_autocommit(text: &str) -> bool {
    find_statement_starts(text).any(|statement| is_one_of(split_first_word(statement).0, &["SET"]))
        && contains_ignoring_case(text, "autocommit")
}

pub(super) fn contains_ignoring_case(text: &str, pattern: &str) -> bool {
    text.as_bytes()
        .windows(pattern.len().max(1))
        .any(|window| window.eq_ignore_ascii_case(pattern.as_bytes()))
}

/// Returns the suffix of `text` at each offset where a statement may start.
fn find_statement_starts(text: &str) -> impl Iterator<Item = &str> {
    let (mut previous, mut in_line_comment) = (0, false);
    let later_starts = text.bytes().enumerate().filter_map(move |(index, byte)| {
        let pair = (core::mem::replace(&mut previous, byte), byte);
        in_line_comment |= matches!(pair, (b'-', b'-') | (_, b'#'));
        let ends_comment = pair == (b'*', b'/') || (byte == b'\n' && core::mem::take(&mut in_line_comment));
        match pair {
            // MySQL runs what is in `/*!80000 ... */`, and MariaDB what is in `/*M! ... */`.
            (b'*' | b'M', b'!') => {
                Some(text.get(index + 1..)?.trim_start_matches(|digit: char| digit.is_ascii_digit()))
            }
            _ if byte == b';' || ends_comment => text.get(index + 1..),
            _ => None,
        }
    });
    core::iter::once(text).chain(later_starts)
}

/// Returns the first word of `text` and the remainder.
fn split_first_word(text: &str) -> (&str, &str) {
    let text = text.trim_start();
    let length = text.bytes().take_while(|byte| byte.is_ascii_alphanumeric() || *byte == b'_').count();
    text.split_at_checked(length).unwrap_or_default()
}

fn is_one_of(word: &str, words: &[&str]) -> bool {
    words.iter().any(|keyword| word.eq_ignore_ascii_case(keyword))
}
