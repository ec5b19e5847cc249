.PHONY: playground
playground: $(JS_READY)
	@echo "Open http://127.0.0.1:8000/examples/playground/"
	python3 -m http.server --bind 127.0.0.1 --directory wasm 8000
