"""The I/O that the SQLAlchemy and Django adapters share. It depends on DB-API drivers, and on neither framework."""
