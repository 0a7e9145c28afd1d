# Entry points for people; CMake does the building.
#
#   make            builds build/espalier and the library
#   make demo       trains a small agent, in runs/demo
#   make test       runs the tests; REFERENCES=1 adds the comparisons with PyTorch and others (large)
#   make lint       checks format, static analysis and layering; make format fixes the format
#   make bench      times the same work through Espalier and its peers; ARGS=--help lists the choices
#   make fuzz       fuzzes every parser for ten minutes; ARGS="SECONDS TARGET..." chooses
#   make gpu-check  tests and times the CUDA back end on this machine's GPU
#   make install    installs the program, the library and the recipes under PREFIX (/usr/local)
#   make deb        makes a Debian package in dist/
#   make wheel      makes a Python wheel that carries the program, in dist/
#   make bundle     gathers the program and its libraries, for machines without packages
#   make clean      removes what was built
#
# Each installs the system packages that it lacks (scripts/packages.sh). Python tools go in a
# private environment: .venv, or $ESPALIER_VENV.

VENV := $(or $(ESPALIER_VENV),.venv)
PYTHON_SETS := test $(if $(filter-out 0,$(REFERENCES)),references)
PREFIX ?= /usr/local
DIST ?= dist
CONFIGURE := cmake -S . -B build -G Ninja --log-level=WARNING

.PHONY: all demo test lint format bench fuzz gpu-check install deb wheel bundle clean
.NOTPARALLEL:

all:
	@scripts/packages.sh build
	@test -f build/build.ninja || $(CONFIGURE) -DESP_TESTS=OFF
	@ninja -C build espalier shared

demo: all
	rm -rf runs/demo
	build/espalier run recipes/demo.yaml --out runs/demo

test:
	@scripts/packages.sh build test python $(if $(filter-out 0,$(REFERENCES)),java servers)
	@scripts/venv.sh "$(VENV)" $(PYTHON_SETS)
	@$(CONFIGURE) -DESP_TESTS=ON
	@ninja -C build
	cd build && ctest -j 2 --output-on-failure --no-tests=error
	"$(VENV)/bin/python" -m pytest -n 2 --dist loadfile

lint format:
	@scripts/packages.sh build test python lint neon
	@scripts/venv.sh "$(VENV)" lint
	@$(CONFIGURE) -DESP_TESTS=ON
	@scripts/lint.sh $@ "$(VENV)"

bench: all
	@scripts/packages.sh python bench
	@scripts/venv.sh "$(VENV)" references
	"$(VENV)/bin/python" bench/main.py $(ARGS)

fuzz:
	@scripts/packages.sh build test fuzz
	@scripts/fuzz.sh $(ARGS)

gpu-check:
	@scripts/packages.sh build test
	@$(CONFIGURE) -DESP_TESTS=ON
	@ninja -C build espalier test_cuda
	@scripts/gpu_check.sh build/espalier build/tests/test_cuda

install: all
	cmake --install build --prefix "$(PREFIX)"

deb: all
	@scripts/packages.sh deb
	cd build && cpack -B packages
	mkdir -p "$(DIST)" && mv build/packages/*.deb "$(DIST)"

wheel: all
	@scripts/packages.sh python
	@scripts/venv.sh "$(VENV)"
	rm -rf build-wheel
	ESPALIER_BUILD=build "$(VENV)/bin/python" -m pip wheel --quiet --no-deps --wheel-dir "$(DIST)" .

bundle:
	@scripts/packages.sh build test
	@$(CONFIGURE) -DESP_TESTS=ON
	@scripts/bundle.sh

clean:
	rm -rf build build-asan build-bundle build-fuzz build-tsan build-wheel dist
