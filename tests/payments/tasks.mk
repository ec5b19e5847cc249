TESTS += test-payments

.PHONY: race race-payments
race: race-payments
test-payments: export ORDER_COUNT := 200
test-payments race-payments: $(PY_READY) $(JS_READY) $(REDIS)
	$(PYTHON) -m pytest --quiet --capture=no -o pythonpath="tests/servers tests/payments" tests/payments
