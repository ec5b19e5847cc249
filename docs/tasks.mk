TESTS += test-docs

.PHONY: schema
schema: $(RUST)
	cargo run --quiet --locked -p yanagi --example schema > docs/policy.schema.json
	printf '# Policy keys\n\nGenerated from the core by `make schema`. [The policy document](../concepts/policy.md) has the rules.\n\n' > docs/reference/policy-keys.md
	cargo run --quiet --locked -p yanagi --example schema table >> docs/reference/policy-keys.md

test-docs: $(PY_READY) $(JS_READY) $(JS_CLIENTS)
	$(PYTHON) docs/check.py

include docs/site/tasks.mk
