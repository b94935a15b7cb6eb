# conda env create -f environment.yml && conda activate bfm2
name: bfm2
channels:
  - conda-forge
dependencies:
  - python=3.14 # h5py has no build for 3.15 yet.
  - pip
  # conda-forge is releases behind on torch, torchdiffeq, NumPy and scikit-learn.
  - pip:
      - torch>=2.16
      - torchdiffeq>=0.2.5
      - mne>=1.13
      - numpy>=2.6
      - scipy>=1.18
      - matplotlib>=3.11
      - jupyter-book>=1.0.4,<2 # Version 2 reads neither _config.yml nor _toc.yml.
      - jupytext>=1.19
      - papermill>=2.7
      - nbval>=0.11
      # bfm2 itself and the rest of its needs, all at the tested versions.
      - --editable .[test]
      - --constraint .ci/constraints.txt
