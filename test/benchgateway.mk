.PHONY: bench-gateway

# Needs root, haproxy and squid-openssl. BENCH_FLAGS takes -rounds, -time and -only.
bench-gateway: build
	CGO_ENABLED=0 go build -o bin/benchgateway ./test/benchgateway
	bin/benchgateway $(BENCH_FLAGS)
