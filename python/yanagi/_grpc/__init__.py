"""The implementation of `yanagi.grpc`."""
