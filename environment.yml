# For conda clients: `conda env create -f environment.yml`, then `pip install --no-deps -e .`
# `make` reads the same list. Both take a CUDA build where there is an NVIDIA driver.
name: panoptic-comp
channels:
  - conda-forge
dependencies:
  - python 3.12.*
  - detectron2 0.6.*
  - iopath !=0.1.9  # that version prints a traceback the first time it opens a file
  - pytorch >=2.6
  - torchvision
  - timm >=1.0
  - safetensors
  - scikit-learn
  - scipy
  - py-opencv
  - pycocotools
  - tensorboard
  - jinja2
  - matplotlib-base
  - tabulate
  - tqdm
  - pip
  - pytest
  - ruff
  - mypy
