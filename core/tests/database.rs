use yanagi::database::Dialect::{Mysql, Postgres};
use yanagi::database::Phase::{Committed, Committing, Connecting};
use yanagi::database::TransactionKind::{Function, Statement, Unmanaged};
use yanagi::database::{
    Action, Dialect, Phase, Pool, Role, Transaction, TransactionKind, limit_connect_timeout,
    resolve_connect_code,
};
use yanagi::{Call, CallOptions, Outcome, Policy, Reason, Settings, Step};

const WRITE: &str = "INSERT INTO t VALUES (1)";

/// Returns an attempt that has begun on a connection of the pool's current generation.
fn begin_attempt(pool: &Pool, kind: TransactionKind) -> Transaction {
    let mut transaction = Transaction::new(kind);
    transaction.handle_connection(pool, pool.generation(), false);
    transaction.handle_begin();
    transaction
}

fn drain_actions(transaction: &mut Transaction) -> Vec<Action> {
    std::iter::from_fn(|| transaction.poll_action()).collect()
}

/// Returns the outcome of an attempt that fails with `code` in `phase`.
fn get_outcome(dialect: Dialect, code: &str, closed: bool, phase: Phase) -> Outcome {
    let mut pool = Pool::new(dialect, Role::Writer);
    let mut transaction = begin_attempt(&pool, Function);
    match phase {
        Phase::Connecting => transaction = Transaction::new(Function),
        Phase::Transaction => {}
        Phase::Committing => transaction.handle_function_return(),
        Phase::Committed => transaction.handle_commit(&pool),
    }
    assert_eq!(transaction.phase(), phase);
    transaction.handle_error(&mut pool, code, closed);
    transaction.handle_release(&mut pool);
    transaction.poll_outcome()
}

#[test]
fn lost_connection_is_rerun_only_before_commit() {
    let postgres = ["57P01", "57P02", "57P03", "08000", "08003", "08006"].map(|code| (Postgres, code, false));
    let mysql = ["2002", "2003", "2006", "2013", "2055", "1053", "4031"].map(|code| (Mysql, code, false));
    let codeless = [(Postgres, "", true), (Mysql, "", true)];
    for (dialect, code, closed) in postgres.into_iter().chain(mysql).chain(codeless) {
        let outcomes = [Connecting, Phase::Transaction, Committing, Committed]
            .map(|phase| get_outcome(dialect, code, closed, phase).name());
        assert_eq!(outcomes, ["transient", "transient", "ambiguous", "ambiguous"], "{code}");
    }
}

#[test]
fn rejected_commit_is_rerun_unless_other_work_was_committed() {
    let rejections = [(Postgres, "25006"), (Postgres, "40001"), (Postgres, "40P01")];
    for (dialect, code) in rejections.into_iter().chain(["1290", "1836", "1213"].map(|code| (Mysql, code))) {
        assert_eq!(get_outcome(dialect, code, false, Phase::Transaction), Outcome::Transient, "{code}");
        assert_eq!(get_outcome(dialect, code, false, Committing), Outcome::Transient, "{code}");
        assert_eq!(get_outcome(dialect, code, false, Committed), Outcome::Ambiguous, "{code}");
    }
    assert_eq!(get_outcome(Postgres, "08007", false, Phase::Transaction), Outcome::Ambiguous);
}

#[test]
fn ordinary_errors_and_conflicts_do_not_retire_the_pool() {
    let postgres = ["23505", "42601", "57014", "08P01", "53300", "1290", "", "40001"];
    let mysql = ["1062", "1064", "1205", "1792", "1040", "25006", "", "1213"];
    for (dialect, codes) in [(Postgres, &postgres[..]), (Mysql, &mysql[..])] {
        let mut pool = Pool::new(dialect, Role::Writer);
        for code in codes {
            let mut transaction = begin_attempt(&pool, Function);
            transaction.handle_error(&mut pool, code, false);
            transaction.handle_release(&mut pool);
            assert!(!transaction.is_broken() && pool.is_current(0), "{code}");
            assert_eq!(
                transaction.poll_outcome() == Outcome::Transient,
                Some(code) == codes.last(),
                "{code}"
            );
        }
    }
}

#[test]
fn login_error_is_permanent_and_too_many_connections_is_transient() {
    assert_eq!(get_outcome(Postgres, "28P01", true, Connecting), Outcome::Permanent);
    assert_eq!(get_outcome(Mysql, "1045", true, Connecting), Outcome::Permanent);
    assert_eq!(get_outcome(Postgres, "53300", true, Connecting), Outcome::Transient);
    assert_eq!(get_outcome(Postgres, "08P01", true, Connecting), Outcome::Transient);
    assert_eq!(get_outcome(Mysql, "2026", true, Connecting), Outcome::Permanent);
    assert_eq!(get_outcome(Mysql, "2026", false, Committing), Outcome::Ambiguous);
    assert_eq!(get_outcome(Mysql, "1040", true, Connecting), Outcome::Transient);
    assert_eq!(resolve_connect_code("", "FATAL:  password authentication failed for user \"app\""), "28P01");
    assert_eq!(resolve_connect_code("", "FATAL:  the database system is starting up"), "");
}

#[test]
fn connect_timeout_is_capped_at_five_seconds() {
    assert_eq!([800, 30_000].map(limit_connect_timeout), [800, 5000]);
}

#[test]
fn concurrent_failures_retire_a_generation_once() {
    let mut pool = Pool::new(Postgres, Role::Writer);
    let old = pool.generation();
    let mut attempts = [begin_attempt(&pool, Function); 17];
    let [late_attempt, attempts @ ..] = &mut attempts;
    let mut retirement_count = 0;
    for transaction in attempts {
        transaction.handle_error(&mut pool, "25006", false);
        transaction.handle_release(&mut pool);
        retirement_count += usize::from(drain_actions(transaction).contains(&Action::LogRetirement));
    }
    assert_eq!(retirement_count, 1);

    let new = pool.generation();
    late_attempt.handle_error(&mut pool, "57P01", false);
    assert!(late_attempt.is_broken());
    let mut connecting = Transaction::new(Function);
    connecting.handle_connection(&pool, new, true);
    connecting.handle_role_answer(&mut pool, "true off");
    assert!(connecting.is_broken());
    let mut interrupted = begin_attempt(&pool, Function);
    interrupted.handle_timeout();
    assert!(interrupted.is_broken());
    assert!(pool.is_current(new) && !pool.is_current(old));
}

#[test]
fn reader_pool_accepts_any_server() {
    let mut pool = Pool::new(Mysql, Role::Reader);
    let mut transaction = Transaction::new(Function);
    transaction.handle_connection(&pool, 0, true);
    assert_eq!(transaction.poll_role_query(&pool), None);
    transaction.handle_begin();
    transaction.handle_error(&mut pool, "1290", false);
    assert_eq!(transaction.poll_role_query(&pool), None);
    transaction.handle_release(&mut pool);
    assert_eq!(transaction.poll_outcome(), Outcome::Permanent);
    assert!(pool.is_current(0));
}

#[test]
fn role_check_requires_every_read_only_flag_to_be_off() {
    let fail_with = |code| {
        let mut pool = Pool::new(Mysql, Role::Writer);
        let mut transaction = begin_attempt(&pool, Function);
        transaction.handle_error(&mut pool, code, false);
        (transaction.poll_role_query(&pool), transaction, pool)
    };
    assert!(fail_with("1290").0.unwrap().contains("@@innodb_read_only"));
    assert_eq!(fail_with("2013").0, None);
    let verify_role = |answer| {
        let (_, mut transaction, mut pool) = fail_with("1290");
        transaction.handle_role_answer(&mut pool, answer);
        transaction.handle_release(&mut pool);
        (transaction.poll_outcome(), pool.is_current(0))
    };
    for answer in ["0 0", "false off", "0 OFF"] {
        assert_eq!(verify_role(answer), (Outcome::Permanent, true), "{answer}");
    }
    for answer in ["1 0", "0 1", "true off", "false on", "0 NO_LOCK", ""] {
        assert_eq!(verify_role(answer), (Outcome::Transient, false), "{answer}");
    }
}

#[test]
fn first_fault_is_saved_unless_the_server_later_reports_an_unknown_commit() {
    let mut pool = Pool::new(Postgres, Role::Writer);
    let mut transaction = begin_attempt(&pool, Function);
    let actions = ["23505", "40001", "25P02", "40P01", "08007"].map(|code| {
        transaction.handle_error(&mut pool, code, false);
        drain_actions(&mut transaction)
    });
    assert_eq!(actions, [vec![], vec![Action::SaveError], vec![], vec![], vec![Action::SaveError]]);
    assert_eq!((transaction.poll_outcome(), transaction.is_broken()), (Outcome::Ambiguous, true));
}

#[test]
fn commit_answered_with_a_rollback_has_committed_nothing() {
    for (committed_earlier, expected) in [(false, Phase::Transaction), (true, Committed)] {
        let pool = Pool::new(Postgres, Role::Writer);
        let mut transaction = begin_attempt(&pool, Function);
        if committed_earlier {
            transaction.handle_nested_commit();
        }
        transaction.handle_function_return();
        transaction.handle_commit(&pool);
        transaction.handle_commit_reply(true);
        assert_eq!(transaction.phase(), expected);
    }
}

#[test]
fn nested_commit_is_ignored_while_connecting() {
    let mut transaction = Transaction::new(Function);
    transaction.handle_nested_commit();
    assert_eq!(transaction.phase(), Connecting);
}

#[test]
fn autocommit_select_may_commit_unless_it_calls_only_read_only_functions() {
    let get_phases = |sql| {
        let pool = Pool::new(Postgres, Role::Writer);
        [Statement, Unmanaged].map(|kind| {
            let mut transaction = begin_attempt(&pool, kind);
            transaction.handle_statement(&pool, sql, true);
            transaction.phase()
        })
    };
    for sql in [
        "SELECT transfer(1, 2)",
        "SELECT 1 Into t",
        "SELECT count(*) FROM t WHERE (nextval ('s') > 1)",
        "SELECT app.count(1)",
        "SELECT \"transfer\"(1)",
        "SELECT écount(1)",
        "SELECT transfer/* a */(1)",
        "SELECT transfer -- and\n (1)",
        "SET @a = transfer(1)",
        "(WITH d AS (DELETE FROM t RETURNING 1) SELECT 1)",
    ] {
        assert_eq!(get_phases(sql), [Committing; 2], "{sql}");
    }
    for sql in [
        r#"SELECT COUNT(*) AS "n" FROM "t" INNER JOIN "u" ON ("t"."a" = "u"."a") WHERE (("b" IN (%s)) OR NOT (c))"#,
        "SELECT pinto, 2 * (1 + 1) FROM t WHERE EXISTS\n(SELECT 1)",
    ] {
        assert_eq!(get_phases(sql), [Phase::Transaction; 2], "{sql}");
    }
}

#[test]
fn abort_query_follows_only_errors_that_may_roll_back_a_function() {
    for (dialect, kind, code, expected) in [
        (Postgres, Function, "23505", true),
        (Postgres, Unmanaged, "23505", false),
        (Mysql, Function, "1062", false),
        (Mysql, Function, "1205", true),
    ] {
        let mut pool = Pool::new(dialect, Role::Writer);
        let mut transaction = begin_attempt(&pool, kind);
        assert_eq!(transaction.poll_abort_query(&pool), None);
        transaction.handle_error(&mut pool, code, false);
        assert_eq!(transaction.poll_abort_query(&pool).is_some(), expected, "{code}");
        transaction.handle_begin();
        assert_eq!(transaction.poll_abort_query(&pool), None);
    }
}

#[test]
fn connect_error_is_classified_by_its_message_where_its_code_is_ambiguous() {
    use Outcome::{Permanent, Transient};
    const NO_TLS: &str = "FATAL:  no pg_hba.conf entry for user \"presets\", no encryption";
    for (dialect, code, message, expected) in [
        (Postgres, "", NO_TLS, Permanent),
        (Postgres, "", &format!("SSL SYSCALL error: EOF detected\n{NO_TLS}"), Transient),
        (Postgres, "28000", &format!("{NO_TLS}\nConnectionResetError: "), Transient),
        (Postgres, "", &format!("SSL error: certificate verify failed\n{NO_TLS}"), Permanent),
        (Postgres, "", "server closed the connection\nFATAL:  password authentication failed", Permanent),
        (Postgres, "08P01", "SASL authentication failed", Permanent),
        (Postgres, "08P01", "no such database: shop", Permanent),
        (Postgres, "08P01", "no more connections allowed (max_client_conn)", Transient),
        (Postgres, "08P01", "server login has been failing, try again later (server_login_retry)", Transient),
        (Mysql, "2026", "TLS/SSL error: Connection reset by peer (104)", Transient),
        (Mysql, "2026", "TLS/SSL error: self-signed certificate", Permanent),
        (Mysql, "2003", "[SSL: CERTIFICATE_VERIFY_FAILED] certificate verify failed", Permanent),
    ] {
        let code = resolve_connect_code(code, message);
        assert_eq!(get_outcome(dialect, code, true, Connecting), expected, "{message}");
    }
}

#[test]
fn galera_node_without_quorum_is_lost_and_its_failed_commit_is_unknown() {
    assert_eq!(get_outcome(Mysql, "1047", false, Phase::Transaction), Outcome::Transient);
    assert_eq!(get_outcome(Mysql, "1180", false, Committing), Outcome::Ambiguous);
}

#[test]
fn unmanaged_connection_marks_only_errors_during_a_commit_as_unknown() {
    type Step = fn(&mut Transaction, &Pool);
    let cases: [(Step, bool); 4] = [
        (|_, _| {}, true),
        (|transaction, _| transaction.handle_statement_success(), false),
        (|transaction, _| transaction.handle_begin(), false),
        (|transaction, _| transaction.handle_commit_reply(false), false),
    ];
    for (step, expected) in cases {
        let mut pool = Pool::new(Postgres, Role::Writer);
        let mut transaction = begin_attempt(&pool, Function).to_unmanaged();
        transaction.handle_statement(&pool, WRITE, true);
        step(&mut transaction, &pool);
        transaction.handle_error(&mut pool, "", true);
        assert_eq!(drain_actions(&mut transaction).contains(&Action::MarkUnknown), expected);
        assert!(transaction.to_unmanaged().is_broken());
    }
}

#[test]
fn preset_retries_through_failover_and_dns_lag_and_resumes_within_a_second() {
    const DNS_UPDATED_AT_MS: u64 = 30_000 + 20_000;
    let config = *Settings::from_json(r#"{"preset": "database"}"#).unwrap().config();
    for seed in 0..100 {
        let (mut policy, mut call, mut now) = (Policy::new(config, seed), Call::new(), 0);
        let mut step = policy.start(&mut call, CallOptions::default(), now);
        let ending = loop {
            step = match step {
                Step::Attempt(attempt) => {
                    let outcome = if now < DNS_UPDATED_AT_MS { Outcome::Transient } else { Outcome::Success };
                    policy.report(&mut call, attempt.number, yanagi::Report::new(outcome), now)
                }
                Step::Wait(wait) => {
                    now += u64::from(wait.ms);
                    policy.resume(&mut call, now)
                }
                Step::End(ending) => break ending,
            };
        };
        assert_eq!(ending.reason, Reason::Success);
        assert!(now < DNS_UPDATED_AT_MS + 1000);
    }
}

#[test]
fn commit_is_detected_after_comments() {
    for statement in
        ["commit;", " /* a */ -- b\nTRUNCATE t", "# c\nCreate table t (a int)", "LOCK TABLES t WRITE"]
    {
        assert!(Mysql.may_end_transaction(statement), "{statement}");
    }
    for statement in
        ["", "/* COMMIT", "CREATE TEMPORARY TABLE t (a int)", "SELECT 'COMMIT'", "CHECKSUM TABLE t", "é"]
    {
        assert!(!Mysql.may_end_transaction(statement), "{statement}");
    }
    for statement in [
        "END",
        "SELECT 1; COMMIT",
        "/* ; */ abort",
        "ROLLBACK",
        "ROLLBACK WORK; TO",
        "PREPARE TRANSACTION 'a'",
    ] {
        assert!(Postgres.may_end_transaction(statement), "{statement}");
    }
    for statement in
        ["TRUNCATE t;", "ROLLBACK TO a", "ROLLBACK WORK TO a", "PREPARE a AS SELECT 1", "CALL p()"]
    {
        assert!(!Postgres.may_end_transaction(statement), "{statement}");
    }
    assert!(Postgres.may_commit_partially("CALL p()") && !Postgres.may_commit_partially("SELECT 1"));
}

#[test]
fn mysql_implicit_commits_are_detected() {
    for statement in [
        "SET @@autocommit = 1",
        "set @a = 1, SESSION AutoCommit = ON",
        "SET PASSWORD = 'a'",
        "/*!50001 CREATE VIEW v AS SELECT 1 */",
        "/*M! DROP TABLE t */",
        "LOAD INDEX INTO CACHE t",
        "INSTALL PLUGIN a SONAME 'a.so'",
    ] {
        assert!(Mysql.may_end_transaction(statement), "{statement}");
    }
    for statement in
        ["SELECT @@autocommit", "LOAD DATA INFILE 'a' INTO TABLE t", "/*!40101 SET NAMES utf8 */"]
    {
        assert!(!Mysql.may_end_transaction(statement), "{statement}");
    }
    assert!(!Postgres.may_end_transaction("SET app.autocommit = 1"));
}

#[test]
fn quoted_text_does_not_mask_a_commit() {
    for statement in
        ["SELECT '&amp;#39;'; COMMIT", "SELECT ';/*'; COMMIT", "/* /* */ */ COMMIT", "END -- done"]
    {
        assert!(Postgres.may_end_transaction(statement), "{statement}");
    }
    assert!(
        Mysql.may_end_transaction("CALL p()")
            && Mysql.may_end_transaction("SET autocommit=1")
            && !Mysql.may_end_transaction("SET @a = 1")
    );
    assert!(!Postgres.may_end_transaction("DO $$ BEGIN IF true THEN NULL; END IF; END $$"));
}

#[test]
fn every_autocommit_statement_except_a_read_may_commit() {
    for statement in ["insert into t values (1)", "SELECT 1; DELETE FROM t", "/* a */ UPDATE t", "WITH w AS"]
    {
        assert!(
            Postgres.may_commit(statement, true) && !Postgres.may_commit(statement, false),
            "{statement}"
        );
    }
    for statement in ["SELECT 1;", "/* a */ select 1 -- b\n", "(SELECT 1)", "SHOW ALL", "SET a = 1"] {
        assert!(!Postgres.may_commit(statement, true), "{statement}");
    }
    assert!(Mysql.may_commit("DROP TABLE t", false));
}
