//! Replays `transaction/scenarios.json` on the core's state machine, with a simulated server.

use serde_json::Value;
use yanagi::Outcome;
use yanagi::database::{Action, Dialect, Pool, Role, Transaction, TransactionKind};

fn create_pool(options: &Value) -> Pool {
    Pool::new(Dialect::Postgres, Role::from_name(options["role"].as_str().unwrap_or("writer")).unwrap())
}

fn begin_attempt(pool: &Pool, kind: TransactionKind) -> Transaction {
    let mut transaction = Transaction::new(kind);
    transaction.handle_connection(pool, pool.generation(), false);
    transaction.handle_begin();
    transaction
}

/// Drains the pending actions, and returns whether `expected` was one of them.
fn take_action(transaction: &mut Transaction, expected: Action) -> bool {
    Vec::from_iter(std::iter::from_fn(|| transaction.poll_action())).contains(&expected)
}

fn report_fault(transaction: &mut Transaction, pool: &mut Pool, fault: &str) {
    let closed = fault.starts_with("drop-");
    transaction.handle_error(pool, if closed { "" } else { fault }, closed);
}

fn run_on_second_connection(step: &Value, enclosing: &mut Transaction) {
    let (pool, autocommit) = (create_pool(step), step["action"] == "second_statement");
    let kind = if autocommit { TransactionKind::Statement } else { TransactionKind::Function };
    let mut transaction = begin_attempt(&pool, kind);
    transaction.handle_statement(&pool, step["sql"].as_str().unwrap(), autocommit);
    if !autocommit {
        transaction.handle_function_return();
        transaction.handle_commit(&pool);
    }
    if take_action(&mut transaction, Action::NotifyEnclosing) {
        enclosing.handle_nested_commit();
    }
}

/// Returns whether the attempt succeeded.
fn run_attempt(scenario: &Value, transaction: &mut Transaction, pool: &mut Pool, is_first: bool) -> bool {
    let autocommit = scenario["kind"] == "statement";
    let mut is_aborted = false;
    for step in scenario["steps"].as_array().unwrap() {
        match step["action"].as_str().unwrap_or("execute") {
            "execute" => {
                transaction.handle_statement(pool, step["sql"].as_str().unwrap(), autocommit);
                is_aborted &= step["sql"] != "ROLLBACK TO a";
                let fault = if scenario["demoted"] == true { Some("25006") } else { step["fault"].as_str() };
                if let Some(fault) = step["raises"].as_str().or(fault.filter(|_| is_first)) {
                    report_fault(transaction, pool, fault);
                    is_aborted = true;
                    if step["catch"] != true {
                        return false;
                    }
                }
            }
            "second_statement" | "second_transaction" => run_on_second_connection(step, transaction),
            "raise" | "time_out" if !is_first => {}
            "raise" => return false,
            "time_out" => {
                transaction.handle_timeout();
                return false;
            }
            action => panic!("unknown action {action:?}"),
        }
    }
    if autocommit {
        return true;
    }
    transaction.handle_function_return();
    if take_action(transaction, Action::RaiseSavedError) {
        return false;
    }
    transaction.handle_commit(pool);
    if transaction.poll_abort_query(pool).is_some() && is_aborted {
        transaction.handle_commit_reply(true);
        return !take_action(transaction, Action::RaiseRolledBack);
    }
    let fault = scenario["commit_fault"].as_str().filter(|_| is_first);
    fault.inspect(|fault| report_fault(transaction, pool, fault)).is_none()
}

/// Returns the ending's reason, the attempt count, and whether the first connection was kept.
fn replay_scenario(scenario: &Value, kind: TransactionKind) -> (&'static str, u64, bool) {
    let (mut pool, mut keeps_connection) = (create_pool(scenario), true);
    for attempt_number in 1..=2 {
        let mut transaction = begin_attempt(&pool, kind);
        let succeeded = run_attempt(scenario, &mut transaction, &mut pool, attempt_number == 1);
        if transaction.poll_role_query(&pool).is_some() {
            let answer = if scenario["demoted"] == true { "false on" } else { "false off" };
            transaction.handle_role_answer(&mut pool, answer);
        }
        transaction.handle_release(&mut pool);
        keeps_connection &= transaction.is_reusable(&pool);
        // An outer policy retries any error of an unmanaged connection that is not marked as unknown.
        let outcome = match kind {
            _ if succeeded => Outcome::Success,
            TransactionKind::Unmanaged if take_action(&mut transaction, Action::MarkUnknown) => {
                Outcome::Ambiguous
            }
            TransactionKind::Unmanaged => Outcome::Transient,
            _ => transaction.poll_outcome(),
        };
        let reason = match outcome {
            Outcome::Transient => continue,
            Outcome::Ambiguous if scenario["idempotent"] == true => continue,
            Outcome::Ambiguous => "outcome_unknown",
            outcome => outcome.name(),
        };
        return (reason, attempt_number, keeps_connection);
    }
    panic!("the second attempt of {} failed", scenario["name"]);
}

#[test]
fn core_matches_every_scenario() {
    let scenarios: Vec<Value> = serde_json::from_str(include_str!("../transaction/scenarios.json")).unwrap();
    for scenario in &scenarios {
        let kinds: &[_] = match scenario["kind"].as_str() {
            Some("statement") => &[TransactionKind::Statement, TransactionKind::Unmanaged],
            _ => &[TransactionKind::Function],
        };
        let expected = &scenario["expected"];
        for kind in kinds {
            let (reason, attempt_count, keeps_connection) = replay_scenario(scenario, *kind);
            let context = format!("{} as {kind:?}", scenario["name"]);
            assert_eq!(expected["reason"], reason, "{context}");
            assert_eq!(expected["attempts"], attempt_count, "{context}");
            assert_eq!(expected["keeps_connection"] == true, keeps_connection, "{context}");
        }
    }
}
