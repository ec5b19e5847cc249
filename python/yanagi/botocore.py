"""A classifier for the errors of boto3 and botocore.

    @policy.protect(classify=yanagi.botocore.classifier(client))

A failure that the SDK has already retried is spent, and may have taken effect. To leave retries to the policy,
create the client with `Config(retries={"total_max_attempts": 1})`.
"""

import functools
from collections.abc import Callable
from http import HTTPStatus
from typing import Any

from botocore.retries import special, standard

from ._core import Report
from ._known_errors.classify import classify_error, classify_with_aws_status

__all__ = ["classifier", "classify"]

classify = classify_error


def classifier(client: Any) -> Callable[[object], Report | None]:
    """Extends `yanagi.classify_error` with the errors that a service's model marks as retryable.

    Args:
        client: The boto3 or botocore client that the protected function calls.

    Returns:
        The function to pass as `classify=`.
    """
    resolve_status = functools.partial(_resolve_status, client.meta.service_model)
    return lambda result_or_error: classify_with_aws_status(result_or_error, resolve_status)


def _resolve_status(service: Any, error: Any) -> int:
    """Many services return 400 for retryable errors, so the SDK's error codes and the service model take precedence."""
    is_known = error.operation_name in service.operation_names
    operation = service.operation_model(error.operation_name) if is_known else None
    context = standard.RetryContext(attempt_number=1, operation_model=operation, parsed_response=error.response)
    detector = standard.ModeledRetryErrorDetector()
    modelled = detector.detect_error_type(context)
    if modelled == detector.THROTTLING_ERROR or standard.ThrottledRetryableChecker().is_retryable(context):
        return HTTPStatus.TOO_MANY_REQUESTS
    if (
        modelled
        or standard.TransientRetryableChecker().is_retryable(context)
        or (operation and special.RetryIDPCommunicationError().is_retryable(context))
    ):
        return HTTPStatus.REQUEST_TIMEOUT
    return int(error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0))
