import functools
from collections.abc import Callable
from typing import Any, TypeVar, overload

from django.core.exceptions import ImproperlyConfigured
from django.db import DEFAULT_DB_ALIAS, connections
from django.db import transaction as django_transaction

from .._database.connection import ROLLED_BACK_MESSAGE
from .._database.transaction import TransactionCall, validate_result, validate_transaction_function
from ._snapshot import ModelSnapshot
from ._wrapper import FailoverMixin

F = TypeVar("F", bound=Callable[..., Any])


@overload
def atomic(function: F, /) -> F: ...
@overload
def atomic(*, using: str | None = None, idempotent: bool = False) -> Callable[[F], F]: ...
def atomic(function: Any = None, /, *, using: str | None = None, idempotent: bool = False) -> Any:
    """Django's `atomic` as a decorator that reruns the whole function after a failover or a conflict.

    Before a rerun, the model instances that it changed are restored. Inside another transaction it is only a savepoint,
    since only the outermost transaction can be rerun.

    Args:
        function: A blocking function. It may run more than once, so put other effects in `on_commit`.
        using: The database's alias. The default is "default".
        idempotent: Also rerun it after a lost COMMIT, which may have taken effect.

    Returns:
        The decorated function, or a decorator if `function` is omitted.

    Raises:
        TypeError: `function` is async or a generator.
        ImproperlyConfigured: When it is called, the database's `ENGINE` is not one of yanagi's.
    """
    if function is None:
        return functools.partial(atomic, using=using, idempotent=idempotent)
    validate_transaction_function(function, asynchronous=False)

    @functools.wraps(function)
    def run_transaction(*args: Any, **kwargs: Any) -> Any:
        database = connections[using or DEFAULT_DB_ALIAS]
        if not isinstance(database, FailoverMixin):
            raise ImproperlyConfigured(
                f"DATABASES[{database.alias!r}]['ENGINE'] must be yanagi.django.postgresql or yanagi.django.mysql"
            )
        if _is_in_transaction(database):
            with django_transaction.atomic(using):
                result = validate_result(function(*args, **kwargs))
                _reject_implicit_rollback(database)
            return result
        call = TransactionCall(database.pool_state, idempotent)
        for attempt in database.pool_state.policy.attempts(classify=call.classify_error, idempotent=idempotent):
            snapshot = ModelSnapshot(database.alias, function, args, kwargs)
            with attempt, call.start_attempt(snapshot):
                return _run_attempt(database, call, lambda: function(*args, **kwargs))

    # Under ATOMIC_REQUESTS, a view would otherwise run inside Django's own transaction.
    return django_transaction.non_atomic_requests(using)(run_transaction)


def _is_in_transaction(database: FailoverMixin) -> bool:
    autocommit = database.settings_dict["AUTOCOMMIT"] if database.connection is None else database.autocommit
    return database.in_atomic_block or not autocommit


def _reject_implicit_rollback(database: FailoverMixin) -> None:
    """After a caught error in the ORM, Django's `atomic` would roll back and report nothing."""
    if database.needs_rollback and not database.is_rollback_requested:
        raise django_transaction.TransactionManagementError(ROLLED_BACK_MESSAGE) from database.rollback_exc


def _run_attempt(database: FailoverMixin, call: TransactionCall, function: Callable[[], Any]) -> Any:
    database.close_if_health_check_failed()
    database.ensure_connection()
    state = database.connection_state
    assert state, "every connection is opened through get_new_connection"
    call.attach_connection(state, database.connection)
    try:
        with django_transaction.atomic(database.alias):
            result = validate_result(function())
            state.handle_function_return()
            _reject_implicit_rollback(database)
        return result
    finally:
        database.close_if_broken()
        state.detach_transaction()
