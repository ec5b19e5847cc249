"""Built-in classification. It imports none of the libraries whose errors it knows."""

from .classify import classify_error as classify_error
