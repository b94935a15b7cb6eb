format: jb-book
root: book/index
parts:
  - caption: The method
    numbered: 1
    chapters:
      - file: book/chapters/01_preprocessing
      - file: book/chapters/02_flow_matching
      - file: book/chapters/03_splitunet
      - file: book/chapters/04_pretraining
      - file: book/chapters/05_finetuning
      - file: book/chapters/06_sampling
      - file: book/chapters/07_clinician_study
  - caption: Going further
    numbered: 1
    chapters:
      - file: book/chapters/08_your_recordings
      - file: book/chapters/09_cbramod
      - file: book/chapters/10_labram
      - file: book/chapters/11_ablation
      - file: book/chapters/12_benchmark
  - caption: Reference
    chapters:
      - file: book/reference/running
      - file: book/reference/recordings
      - file: book/reference/tasks
      - file: book/reference/models
      - file: book/reference/model-card
      - file: book/reference/base
      - file: book/reference/benchmark
      - file: book/reference/training
      - file: book/reference/synthetic
      - file: book/reference/reader-study
      - file: book/reference/speed
      - file: book/reference/gpu-job
      - file: book/reference/code
      - file: book/reference/api
      - file: book/reference/bibliography
