# conda env create -f environment.yml && conda activate bfm2 && pip install --no-deps -e .
# conda-forge picks a CUDA build of PyTorch where it finds an NVIDIA driver.
name: bfm2
channels:
  - conda-forge
dependencies:
  - python>=3.11,<3.13
  - pip
  - pytorch=2.13
  - torchdiffeq
  - mne-base>=1.9 # The mne package adds a desktop GUI, and holds PyTorch back.
  - matplotlib-base
  - numpy
  - scipy
  - pandas>=2.2
  - scikit-learn>=1.6
  - edfio
  - filelock
  - h5py
  - joblib
  - lazy-loader
  - openpyxl
  - pillow
  - pooch
  - python-xxhash
  - safetensors
  - tqdm
  - ipykernel
  - jupyter-book>=1,<2
  - jupytext
  - papermill
  - nbval
  - pytest
  - mypy
  - ruff
  - pip:
      - playwright # Drives the Chromium that is on the PATH, in the tests.
