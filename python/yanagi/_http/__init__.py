"""Shared code for the HTTP client and server adapters."""
