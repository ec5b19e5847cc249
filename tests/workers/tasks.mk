TESTS += test-workers

.PHONY: need-uwsgi
need-uwsgi:
	@scripts/need /usr/lib/uwsgi/plugins/python3_plugin.so uwsgi-core uwsgi-plugin-python3

test-workers: $(PY_READY) $(REDIS) need-uwsgi
	$(PYTHON) -m pytest --quiet -o pythonpath=tests/servers tests/workers
