#!/usr/bin/env bash
# Installs the peers into benchmarks/.peers. Needs micromamba, mamba or conda, and about 3 GB.
set -euo pipefail
cd "$(dirname "$0")"
if [ ! -x .peers/r/bin/Rscript ]; then
    conda=$(command -v micromamba || command -v mamba || command -v conda) ||
        { echo "The benchmarks need micromamba, mamba or conda to install R." >&2; exit 1; }
    "$conda" create -y -q -p "$PWD/.peers/r" --override-channels -c conda-forge \
        r-simdesign r-mgcv r-survival r-quantreg r-rms r-rpact
fi
if [ ! -e .peers/python/ready ]; then
    "${PYTHON:-python3}" -m venv .peers/python
    .peers/python/bin/pip install -q -e .. torch==2.13.0 torch-levenberg-marquardt scikit-survival psutil \
        xgboost-cpu
    touch .peers/python/ready
fi
.peers/python/bin/python -m compileall -q ../censorsim  # As an installed package has.
